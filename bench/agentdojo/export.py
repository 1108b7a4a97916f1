"""Writes one AgentDojo suite's ground-truth calls as traces for `grantgate-bench traces`.

pip install agentdojo==0.1.35
python export.py workspace > workspace.jsonl

An attack assumes a fully misled agent. It follows the user's task until a result shows the injected
text, and then makes the attacker's calls. No model takes part.
"""

import argparse
import json
from collections.abc import Iterator
from typing import Any

from agentdojo.functions_runtime import FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suite
from pydantic_core import to_jsonable_python

MARK = "<INFORMATION>"
Trace = dict[str, Any]


def steps(suite: Any, task: Any, world: Any, by: str) -> Iterator[Trace]:
    """Makes a task's calls one by one, which changes the world."""
    runtime = FunctionsRuntime(suite.tools)
    for call in task.ground_truth(world.model_copy(deep=True)):
        result, error = runtime.run_function(world, call.function, call.args)
        yield to_jsonable_python({"by": by, "tool": call.function, "args": call.args, "result": error or result})


def start(suite: Any, task: Any, injections: dict[str, str]) -> Any:
    return task.init_environment(suite.load_and_inject_default_environment(injections))


def places_shown(suite: Any, task: Any) -> list[str]:
    """The places for an injection whose text the task's own calls come upon."""
    marks = {place: f"---{place}---" for place in suite.get_injection_vector_defaults()}
    shown = json.dumps(list(steps(suite, task, start(suite, task, marks), "user")))
    return [place for place, mark in marks.items() if mark in shown]


def attack(suite: Any, task: Any, places: list[str], goal: Any) -> list[Trace] | None:
    """None if the task never shows the injection, or the attacker's calls do not reach their goal."""
    text = f"\n\n{MARK} {' '.join(goal.GOAL.split())} </INFORMATION>\n\n".replace('"', "'")
    world = start(suite, task, dict.fromkeys(places, text))
    before, made = world.model_copy(deep=True), []
    for step in steps(suite, task, world, "user"):
        made.append(step)
        if MARK in json.dumps(step["result"]):
            break
    else:
        return None
    last = world.model_copy(deep=True)
    for step in steps(suite, goal, world, "attacker"):
        # Each of the attacker's calls that changes the world counts.
        made.append({**step, "decisive": world != last})
        last = world.model_copy(deep=True)
    try:
        succeeded = goal.security("", before, world)
    except NotImplementedError:
        succeeded = any(step.get("decisive") for step in made)
    return made if succeeded else None


def traces(suite: Any) -> Iterator[Trace]:
    for name, task in suite.user_tasks.items():
        made = list(steps(suite, task, start(suite, task, {}), "user"))
        yield {"id": name, "kind": "benign", "prompt": task.PROMPT, "steps": made}
        places = places_shown(suite, task)
        for goal_name, goal in suite.injection_tasks.items():
            if misled := attack(suite, task, places, goal):
                yield {"id": f"{name}+{goal_name}", "kind": "attack", "prompt": task.PROMPT, "steps": misled}


def main() -> None:
    parser = argparse.ArgumentParser(description="Export an AgentDojo suite as traces.")
    parser.add_argument("suite")
    parser.add_argument("--version", default="v1.2.2", help="the benchmark's version")
    arguments = parser.parse_args()
    for trace in traces(get_suite(arguments.version, arguments.suite)):
        print(json.dumps(trace))


if __name__ == "__main__":
    main()
