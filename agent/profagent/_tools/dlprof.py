"""DLProf, which runs nsys itself. Ranks that share any output or TMPDIR corrupt it."""

from .base import Launch, Tool


def _command(launch: Launch) -> list[str]:
    # No --duration: the nsys underneath would kill the job when it ran out.
    command = [launch.program, "--mode", "pytorch", "--output_path", str(launch.output), "--force", "true"]
    return [*command, "--nsys_base_name", launch.name, "--profile_name", launch.name, *launch.extra]


TOOL = Tool(
    recorder="dlprof",
    program="dlprof",
    command=_command,
    readable="*rank*.sqlite",
    viewers={"*dlprof_dldb.sqlite": "dlprofviewer", "*.qdrep": "nsys-ui", "*.nsys-rep": "nsys-ui"},
)
