"""Settings that are understood, but that this version cannot honour.

Ignoring one would be worse than refusing it: its user counts on dead letters, a health probe or
a token that is not there.
"""

from nakadipy.errors import SettingsError
from nakadipy.settings.groups import WorkerSettings
from nakadipy.settings.variables import from_env_file, from_environment


def refuse_unsupported(settings: WorkerSettings, *, has_token: bool) -> None:
    wanted = {
        "NAKADION_USE_CONCURRENT_WORKER=true": settings.use_concurrent_worker,
        "NAKADION_COMMIT_STRATEGY=background": settings.commit_strategy == "background",
        f"NAKADION_ON_ERROR={settings.on_error}": settings.on_error in ("skip", "dead_letter"),
        "NAKADION_METRICS_PORT": bool(settings.metrics_port),
    }
    for variable in (*from_env_file([]), *from_environment()):
        if variable.setting.startswith("oauth_"):
            wanted[variable.name] = not has_token
    problems = [
        f"{name} is not available in this version; unset it" for name in wanted if wanted[name]
    ]
    if problems:
        raise SettingsError(problems)
