"""Extract the examples from a page of the docs, or from the opening comment of a config."""

import re
import shlex


def read_code_blocks(path, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", path.read_text("utf-8"), re.DOTALL))


def read_example_commands(path):
    """Return the commands that run on the sample data, each without the leading `mrfcli`."""
    text = path.read_text("utf-8") if path.suffix == ".yaml" else read_code_blocks(path, "sh").replace("\\\n", "")
    lines = re.findall(r"(?:^|^#   |bin/)mrfcli (.*(?:sample_data|configs/|out/).*)", text, re.MULTILINE)
    return [shlex.join(shlex.split(line, comments=True)) for line in lines]
