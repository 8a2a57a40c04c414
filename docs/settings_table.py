"""Print the table of docs/spaces.md from the settings' own declarations."""

from clusternet_ray.graphs import GraphSettings
from clusternet_ray.settings import Setting, declared
from clusternet_ray.study.spaces import Space
from clusternet_ray.training.recipe import AUTOMATIC, CHOICES, OPTIONS, Training


def row(name: str, applies: str, rule: Setting) -> str:
    default = "auto" if name in AUTOMATIC else str(rule.default).lower()
    return f"| `{name}` | {applies} | {default} | {rule.allowed} | {rule.help} |"


def settings_table() -> str:
    rows = ["| Key | For | Default | Values | Meaning |", "|---|---|---|---|---|"]
    rows += [row(name, "the search", rule) for name, rule in declared(Space).items()]
    for (choice, options), shared in zip(OPTIONS.items(), (GraphSettings, Training), strict=True):
        rows.append(row(choice, "all", CHOICES[choice]))
        users: dict[tuple[str, Setting], list[str]] = {}
        for option, owner in options.items():
            for entry in declared(owner).items():
                users.setdefault(entry, []).append(option)
        rows += [row(name, ", ".join(names), rule) for (name, rule), names in users.items()]
        rows += [row(name, "all", rule) for name, rule in declared(shared).items()]
    return "\n".join(rows)


if __name__ == "__main__":
    print(settings_table())
