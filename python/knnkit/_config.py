"""What this installation runs on."""

from . import _knnkit, plugins
from ._threads import threads


def show_config() -> None:
    """Print the version, the SIMD level, the threads, and each plugin with its package.

    Examples
    --------
    >>> import knnkit
    >>> knnkit.show_config()  # doctest: +ELLIPSIS
    knnkit ...
    """
    working, broken = plugins.loaded()
    print(f"knnkit {_knnkit.__version__}")
    print(f"SIMD: {_knnkit.simd_level()} (this CPU has {', '.join(_knnkit.simd_levels())})")
    print(f"threads: {threads()} of {_knnkit.cores()} cores")
    for plugin in working:
        print(f"{plugin}:")
        described = dict.fromkeys(plugin.descriptions.values())
        for kind in dict.fromkeys(description.kind for description in described):
            print(f"  {kind}: {', '.join(d.name for d in described if d.kind == kind)}")
    for name, problem in broken.items():
        print(f"{name} is broken: {problem}")
