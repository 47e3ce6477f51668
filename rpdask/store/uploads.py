"""Writing and deleting at a URL under a name that will be used again.

A request that timed out may still reach S3, even after its retry and after a later job's write. A plain PUT would then
bring back old content. So these files go up as multipart uploads, which can be completed only once, and never after
they were aborted. That needs no conditional writes, which some servers refuse and others ignore.
"""

import mimetypes
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from rpdask.store.paths import Location, Remote, new_staging_name, overlapped, remove_files

_PART_BYTES = 16 * 2**20  # S3 wants at least 5 MB, and each thread holds one
_MAX_PARTS = 10_000  # S3's limit
_NO_CONDITIONS = 400, 404, 501  # the server knows none, or the object is gone already
_UPLOAD_ID = "rpdask-upload"  # in an object's metadata, to tell whether a failed request took effect


class NotWritten(OSError):
    """The write has certainly not happened, and never will. After any other error it may have."""


def upload(content: bytes | Path, target: Remote, check: Callable[[], None] = lambda: None) -> None:
    """Make ``content`` appear whole at ``target``. ``check`` may still prevent that, just before the last request."""
    if target.on_s3:
        _upload_in_parts(content, target, check)
    elif target.has_folders:
        _upload_and_rename(content, target, check)
    else:
        check()
        _put(content, target)


def _put(content: bytes | Path, target: Remote) -> None:
    if isinstance(content, bytes):
        target.write_bytes(content)
        return
    with target.filesystem() as (filesystem, path):
        filesystem.put_file(str(content), path)


def _upload_and_rename(content: bytes | Path, target: Remote, check: Callable[[], None]) -> None:
    staged = target.parent / new_staging_name()
    try:
        _put(content, staged)
        check()
        staged.rename(target)
    except BaseException:
        remove_files(target.parent, [staged.name])
        raise


def _s3(target: Remote, operation: str, **arguments: Any) -> Any:
    with target.filesystem() as (filesystem, path):
        bucket, key, _ = filesystem.split_path(path)
        return filesystem.call_s3(operation, Bucket=bucket, Key=key, **arguments)


def _upload_in_parts(content: bytes | Path, target: Remote, check: Callable[[], None]) -> None:
    metadata = {_UPLOAD_ID: uuid4().hex}
    content_type = mimetypes.guess_type(target.name)[0] or "application/octet-stream"
    try:
        upload_id = _s3(target, "create_multipart_upload", Metadata=metadata, ContentType=content_type)["UploadId"]
    except OSError as error:
        raise NotWritten(error.errno, error.strerror, error.filename) from None
    try:
        parts = _upload_parts(content, target, upload_id)
        check()
        _s3(target, "complete_multipart_upload", UploadId=upload_id, MultipartUpload={"Parts": parts})
    except BaseException as error:
        _abort(target, upload_id)
        if not isinstance(error, OSError):
            raise
        if _metadata_of(target) != metadata:  # else only the reply was lost
            raise NotWritten(error.errno, error.strerror, error.filename) from None


def _upload_parts(content: bytes | Path, target: Remote, upload_id: str) -> list[dict[str, Any]]:
    size = len(content) if isinstance(content, bytes) else content.stat().st_size
    part_bytes = max(_PART_BYTES, size // _MAX_PARTS + 1)

    def upload_part(start: int) -> dict[str, Any]:
        number = 1 + start // part_bytes
        body = _read(content, start, part_bytes)
        reply = _s3(target, "upload_part", UploadId=upload_id, PartNumber=number, Body=body)
        return {"PartNumber": number, "ETag": reply["ETag"]}

    return overlapped(upload_part, range(0, max(size, 1), part_bytes), concurrent=size > part_bytes)


def _read(content: bytes | Path, start: int, size: int) -> bytes:
    if isinstance(content, bytes):
        return content[start : start + size]
    with content.open("rb") as file:
        file.seek(start)
        return file.read(size)


def _metadata_of(target: Remote) -> dict[str, str]:
    try:
        return {key.lower(): value for key, value in _s3(target, "head_object")["Metadata"].items()}
    except FileNotFoundError:
        return {}


def _abort(target: Remote, upload_id: str) -> None:
    with suppress(FileNotFoundError):  # it was completed or aborted already
        _s3(target, "abort_multipart_upload", UploadId=upload_id)


def abort_uploads(folder: Remote, is_dead: Callable[[str], bool], prefix: str = "") -> None:
    """Make sure that uploads of killed jobs never complete. ``is_dead`` gets their names below ``folder``."""
    if not folder.on_s3:
        return
    try:
        with folder.filesystem() as (filesystem, path):
            bucket, key, _ = filesystem.split_path(path)
            above = f"{key}/".lstrip("/")
            reply = filesystem.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=above + prefix)
    except OSError:  # the credentials need not allow this listing
        return
    for pending in reply.get("Uploads", []):
        name = pending["Key"].removeprefix(above)
        if is_dead(name):
            _abort(folder / name, pending["UploadId"])


def delete(target: Location) -> None:
    """Delete the present content of ``target``. Where S3 honours the condition, a late request spares newer content."""
    if isinstance(target, Path):
        target.unlink(missing_ok=True)
        return
    tag = target.info().get("ETag") if target.on_s3 else None
    if tag:
        with target.filesystem() as (filesystem, path):
            bucket, key, _ = filesystem.split_path(path)
            try:
                filesystem.call_s3("delete_object", Bucket=bucket, Key=key, IfMatch=tag)
            except OSError as error:
                reply = getattr(error.__cause__, "response", {}).get("ResponseMetadata", {})
                if reply.get("HTTPStatusCode") not in _NO_CONDITIONS:
                    raise
    if target.is_file():
        target.unlink()
