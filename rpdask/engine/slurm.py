"""Workers in SLURM jobs, through dask-jobqueue."""

from contextlib import ExitStack
from inspect import signature
from typing import Any

import dask

from rpdask.engine.resources import scratch_folder
from rpdask.engine.workers import ANY_PORT, close
from rpdask.errors import InputError, check_keys, extra


def check_slurm(settings: dict[str, Any], n_jobs: int | None) -> None:
    core, slurm = (extra(f"dask_jobqueue.{module}", "slurm") for module in ("core", "slurm"))
    known = {name for kind in (core.Job, core.JobQueueCluster, slurm.SLURMJob) for name in signature(kind).parameters}
    check_keys("[cluster.slurm]", settings, known - {"n_workers", "job_cls", "loop", "asynchronous", "scheduler"})
    if not isinstance(settings.get("security", True), bool):
        raise InputError(f"security must be true or false; got {settings['security']!r}.")
    if not isinstance(flags := settings.get("worker_extra_args", []), list):
        raise InputError(f"worker_extra_args must be a list; got {flags!r}.")
    if n_jobs is None or not {"cores", "memory"} <= settings.keys():
        raise InputError("SLURM needs workers, the number of jobs, in [cluster]; and cores and memory for each.")


def submit_jobs(given: dict[str, Any], n_jobs: int, stack: ExitStack) -> Any:
    """A cluster whose jobs are cancelled when ``stack`` closes."""
    from distributed.core import Status

    slurm = extra("dask_jobqueue.slurm", "slurm")

    class Job(slurm.SLURMJob):  # type: ignore[name-defined]
        async def close(self) -> None:
            await super().close()
            self.status = Status.closed  # a closing cluster asserts this of each job that a traceback keeps alive

    settings = given | {"security": _credentials(stack) if given.get("security", True) else None}
    # Status pages are plain HTTP, and by default on every interface.
    settings["scheduler_options"] = {"dashboard_address": ANY_PORT} | given.get("scheduler_options", {})
    flags = given.get("worker_extra_args", dask.config.get("jobqueue.slurm.worker-extra-args", None) or [])
    settings["worker_extra_args"] = ["--dashboard-address", ANY_PORT, *flags]
    try:
        cluster = slurm.SLURMCluster(job_cls=Job, **settings)
        stack.callback(close, cluster)
        cluster.scale(jobs=n_jobs)
        cluster.sync(_submitted, cluster)
    except (RuntimeError, ValueError, FileNotFoundError) as error:
        reason = " ".join(str(error).rpartition("stderr:")[2].split()) or error
        raise InputError(f"The SLURM jobs could not be submitted: {reason}") from error
    return cluster


def _credentials(stack: ExitStack) -> Any:
    """A key for this run, in a private folder that the workers see."""
    from distributed import Security

    extra("cryptography", "slurm")
    made, file = Security.temporary(), stack.enter_context(scratch_folder()) / "credentials.pem"
    file.write_text(made.tls_worker_key + made.tls_worker_cert)
    files = {f"tls_{role}_{part}": str(file) for role in ("client", "scheduler", "worker") for part in ("cert", "key")}
    return Security(require_encryption=True, tls_ca_file=str(file), **files)


async def _submitted(cluster: Any) -> None:
    """Scaling submits in the background, and only logs sbatch's refusal. Awaiting a refused job raises it."""
    await cluster
    for job in list(cluster.workers.values()):
        await job
