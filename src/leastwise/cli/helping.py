"""Commands whose help lists options by topic and ends with examples."""

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class TopicOption(click.Option):
    def __init__(self, *args: Any, topic: str, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.topic = topic


class Command(click.Command):
    def __init__(self, *args: Any, examples: tuple[str, ...], **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.examples = examples

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.allow_extra_args = True
        extra = super().parse_args(ctx, args)
        if extra and not ctx.resilient_parsing:
            ctx.fail(f"Unexpected argument {extra[0]!r}. Put each formula, glob or name with spaces in quotes.")
        return extra

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_examples(formatter, self.examples)
        topics: dict[str, list[tuple[str, str]]] = {"Options": []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                topics.setdefault(getattr(parameter, "topic", "Options"), []).append(record)
        for topic, records in topics.items():
            with formatter.section(topic):
                formatter.write_dl(records, col_max=min(26, formatter.width // 4))


def write_examples(formatter: click.HelpFormatter, examples: tuple[str, ...]) -> None:
    """Never wrapped, so that each can be pasted."""
    with formatter.section("Examples"):
        formatter.write("".join(f"  leastwise {example}\n" for example in examples))


def command(name: str, *examples: str) -> Callable[[Callable[..., Any]], Command]:
    return click.command(name, cls=Command, examples=tuple(f"{name} {example}" for example in examples))


def together(*decorators: Decorator) -> Decorator:
    """Several parameters as one decorator, in the order given."""

    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply
