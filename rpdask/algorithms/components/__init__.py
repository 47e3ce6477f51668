"""Principal components, and the one way in which a spectrum is found."""
