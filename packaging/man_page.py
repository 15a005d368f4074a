"""Prints profagent(1), made from the commands' own help so that the two cannot differ."""

import inspect

import click

from profagent import __version__
from profagent._cli import group


def roff(text: str) -> str:
    escaped = inspect.cleandoc(text).replace("\\", "\\e").replace("-", "\\-").replace("\b\n", "")
    return "\n".join("\\&" + line if line else ".sp" for line in escaped.splitlines())


root = click.Context(group, info_name="profagent")
print(f'.TH PROFAGENT 1 "" "profagent {__version__}"\n.SH NAME\nprofagent \\- profile PyTorch jobs on Slurm')
print(".SH DESCRIPTION\n" + roff(group.help or "") + "\n.SH COMMANDS")
for name in group.list_commands(root):
    command = group.get_command(root, name)
    assert command is not None
    context = click.Context(command, parent=root, info_name=name)
    print(".SS\n" + roff(" ".join([name, *command.collect_usage_pieces(context)])) + "\n" + roff(command.help or ""))
    for flags, about in filter(None, (each.get_help_record(context) for each in command.params)):
        print(f".TP\n{roff(flags)}\n{roff(about)}")
print(".SH EXIT STATUS\n0 when done, 1 on failure, 2 on misuse. run ends as its command did.")
print(
    ".SH FILES\n" + roff("/etc/profagent/profagent.yaml is the site file. The guides are in /usr/share/doc/profagent.")
)
