"""rpdask beside its peers: ``make bench``, or ``make bench ONLY="name ..."``."""
