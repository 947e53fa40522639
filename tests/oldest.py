"""Prints the oldest version that pyproject.toml allows of each library that files need."""

import pathlib
import tomllib

if __name__ == "__main__":
    text = (pathlib.Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8")
    project = tomllib.loads(text)["project"]
    for requirement in project["dependencies"] + project["optional-dependencies"]["all"]:
        print(requirement.replace(">=", "=="))
