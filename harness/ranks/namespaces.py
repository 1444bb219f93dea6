"""Why a machine refuses the user namespace that the sandbox needs, and what allows it."""

from pathlib import Path

_ROOT = Path("/")
_CONTAINER_MARKS = (".dockerenv", "run/.containerenv", "run/secrets/kubernetes.io")
_DOCKER = (
    "start the container with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined "
    "--security-opt systempaths=unconfined`"
)


def remedy(bubblewrap: str) -> str:
    """The steps that this machine's settings call for."""
    steps = []
    if _setting("kernel/apparmor_restrict_unprivileged_userns") == "1":
        profile = f"abi <abi/4.0>, profile bwrap {Path(bubblewrap).resolve()} flags=(unconfined) {{ userns, }}"
        steps.append(
            f"let AppArmor allow them to bubblewrap, with `echo '{profile}' | sudo tee /etc/apparmor.d/bwrap "
            "&& sudo apparmor_parser -r /etc/apparmor.d/bwrap`, or to all programs, with "
            "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`"
        )
    if _setting("kernel/unprivileged_userns_clone") == "0":
        steps.append("run `sudo sysctl kernel.unprivileged_userns_clone=1`")
    if _setting("user/max_user_namespaces") == "0":
        steps.append("run `sudo sysctl user.max_user_namespaces=15000`")
    if any((_ROOT / mark).exists() for mark in _CONTAINER_MARKS):
        steps.append(_DOCKER)
    if not steps:
        return f"It needs user namespaces, which no setting that we know forbids here. In a container, {_DOCKER}"
    return f"It needs user namespaces: {'; and '.join(steps)}"


def _setting(name: str) -> str:
    try:
        return (_ROOT / "proc/sys" / name).read_text().strip()
    except OSError:
        return ""
