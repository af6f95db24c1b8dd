"""A cache directory for numba where neither the installation nor the home directory is writable.

Without one, numba raises an error as soon as a module with an `@njit(cache=True)` function is imported.
"""

import atexit
import os
import shutil
import stat
import tempfile
from pathlib import Path
from types import ModuleType

PRIVATE_MODE = 0o700


def create_private_cache_directory() -> Path:
    """A temporary directory that only this user can access. numba unpickles its cache, so others must not write to it.

    Later runs reuse it. If another user has taken its name, a new directory serves for this process.
    """
    directory = Path(tempfile.gettempdir()) / f"jettok-numba-{os.getuid()}"
    try:
        directory.mkdir(PRIVATE_MODE)
    except FileExistsError:
        status = directory.lstat()
        if status.st_uid != os.getuid() or status.st_mode & ~stat.S_ISGID != stat.S_IFDIR | PRIVATE_MODE:
            directory = Path(tempfile.mkdtemp(prefix="jettok-numba-"))
            atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return directory


def ensure_cache_directory(numba: ModuleType) -> None:
    """An import hook for numba. It changes nothing if any of numba's own cache directories is writable."""
    from numba.core.caching import InTreeCacheLocator, UserProvidedCacheLocator, UserWideCacheLocator

    locators = (UserProvidedCacheLocator, InTreeCacheLocator, UserWideCacheLocator)
    if not any(locator.from_function(ensure_cache_directory, __file__) for locator in locators):
        os.environ["NUMBA_CACHE_DIR"] = str(create_private_cache_directory())  # worker processes inherit it
        numba.config.reload_config()
