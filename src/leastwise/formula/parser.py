"""Parse a formula, where + adds a term, : multiplies terms and * does both."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from leastwise.errors import LeastwiseError
from leastwise.formula.arithmetic import arithmetic, check_depth, operand
from leastwise.formula.expressions import UNARY_PRECEDENCE, Call, Constant, Name, Operation, columns_of
from leastwise.formula.terms import Formula, Slope, Term, Variable, term_name
from leastwise.formula.tokens import Tokens

MAX_TERMS = 10_000
MAX_KEYS = 30

Terms = dict[frozenset[Variable], Term]


@lru_cache(maxsize=256)
def parse(text: str, dot: tuple[str, ...] = ()) -> Formula:
    """Parse `text`, with `dot` as the columns that '.' stands for."""
    return _Parser(text, dot).formula()


def _unique(terms: Iterable[Term]) -> Terms:
    found: Terms = {}
    for term in terms:
        found.setdefault(frozenset(term), term)
    return found


class _Parser:
    def __init__(self, text: str, dot: tuple[str, ...]) -> None:
        self.tokens = Tokens(text)
        self.dot = dot
        self.has_dot = False
        self.intercept = True
        self.removed: list[str] = []
        self.effects: list[tuple[str, ...]] = []
        self.slopes: list[Slope] = []
        self.endogenous: Terms = {}
        self.instruments: Terms = {}
        self.expanded = 0

    def formula(self) -> Formula:
        tokens = self.tokens
        outcome = self.outcome()
        terms = self.sum(0)
        while tokens.accept("|"):
            if tokens.part_has("~"):
                self.first_stage(1)
            elif tokens.peek()[:2] == ("number", "0"):
                tokens.next()
            else:
                self.absorbed()
        if tokens.peek().kind != "end":
            hint = "Join terms with '+', and put a column name with spaces or symbols in `back-ticks`."
            raise tokens.error(f"Unexpected {tokens.peek().text!r} in the formula. {hint}")
        if frozenset([outcome]) in terms | self.endogenous | self.instruments:
            raise LeastwiseError(f"{outcome.name!r} is on both sides of the formula. Remove it from the right.")
        for others, role in ((terms, "an ordinary regressor"), (self.instruments, "an instrument")):
            for key in self.endogenous.keys() & others.keys():
                raise LeastwiseError(f"{term_name(others[key])!r} is both endogenous and {role}. List it once.")
        return Formula(
            outcome=outcome,
            terms=tuple(terms.values()),
            intercept=self.intercept and not self.effects,
            effects=tuple(dict.fromkeys(self.effects)),
            endogenous=tuple(self.endogenous.values()),
            instruments=tuple(term for key, term in self.instruments.items() if key not in terms),
            removed=tuple(self.removed),
            has_dot=self.has_dot,
            slopes=tuple(dict.fromkeys(self.slopes)),
        )

    def outcome(self) -> Variable:
        start = self.tokens.peek()
        if self.tokens.sees("~"):
            raise self.tokens.error("The formula needs an outcome before '~', as in 'y ~ x'.")
        expression = arithmetic(self.tokens)
        self.tokens.expect("~", "Write 'y ~ x', with `back-ticks` around a name that has spaces.")
        if not columns_of(expression):
            raise self.tokens.error("The outcome must be a column. Quote names with `back-ticks`.", start)
        if isinstance(expression, Operation) and expression.operator == "+":
            raise self.tokens.error("A formula has one outcome. For a sum, write I(a + b).", start)
        return Variable.of(expression)

    def first_stage(self, depth: int) -> None:
        intercept = self.intercept
        endogenous = self.sum(depth + 1)
        self.tokens.expect("~", "Instruments are written 'endogenous ~ instruments'.")
        instruments = self.sum(depth + 1)
        if not endogenous:
            raise self.tokens.error("Name the endogenous regressor, as in 'y ~ x | d ~ z'.")
        self.intercept = intercept
        self.endogenous |= endogenous
        self.instruments |= instruments

    def absorbed(self) -> None:
        while True:
            groups = tuple(dict.fromkeys(self.absorbed_columns("^", ":")))
            self.effects.append(groups)
            if self.tokens.accept("["):
                self.slopes += [Slope(groups, variable) for variable in self.absorbed_columns(",")]
                self.tokens.expect("]", "Slopes are written 'state[year]', or 'state[year, price]' for two.")
            if not self.tokens.accept("+"):
                return

    def absorbed_columns(self, *separators: str) -> list[str]:
        columns: list[str] = []
        while not columns or self.tokens.accept(*separators):
            token = self.tokens.peek()
            if len(columns) + sum(map(len, self.effects)) + len(self.slopes) >= MAX_KEYS:
                raise self.tokens.error(f"At most {MAX_KEYS} columns can be absorbed. Combine some into one.")
            key = operand(self.tokens, 0)
            key = key.argument if isinstance(key, Call) and key.function == "C" and "^" in separators else key
            if not isinstance(key, Name):
                forms = "a column, columns joined by '^', or those with a slope on a column, as in state[year]"
                raise self.tokens.error(f"An absorbed effect is {forms}.", token)
            columns.append(key.column)
        return columns

    def sum(self, depth: int) -> Terms:
        tokens = self.tokens
        check_depth(tokens, depth)
        terms: Terms = {}
        sign: str | None = tokens.accept("+", "-") or "+"
        while sign:
            if tokens.peek().kind == "number" and tokens.peek().text in ("0", "1"):
                present = (tokens.next().text == "1") == (sign == "+")
                self.intercept = present
            elif sign == "+" and depth == 0 and tokens.accept("["):
                self.first_stage(depth)
                tokens.expect("]")
            elif sign == "+":
                for key, term in self.product(depth).items():
                    terms.setdefault(key, term)
            else:
                for key in self.product(depth):
                    terms.pop(key, None)
                    self.removed += [name for variable in key for name in columns_of(variable.expression)]
            self.check_size(len(terms))
            sign = tokens.accept("+", "-")
            if sign == "+" and tokens.accept("-"):
                sign = "-"
        return terms

    def product(self, depth: int) -> Terms:
        terms = self.interaction(depth)
        while self.tokens.accept("*"):
            right = self.interaction(depth)
            terms = _unique(sorted([*terms.values(), *right.values(), *self.crossed(terms, right).values()], key=len))
        if self.tokens.sees("/"):
            raise self.tokens.error("'/' is ambiguous here. Write I(a / b) for a ratio, or a + a:b for b within a.")
        return terms

    def interaction(self, depth: int) -> Terms:
        terms = self.power(depth)
        while self.tokens.accept(":"):
            terms = self.crossed(terms, self.power(depth))
        return terms

    def crossed(self, left: Terms, right: Terms) -> Terms:
        self.check_size(len(left) * len(right))
        self.count_work(len(right) * sum(map(len, left)) + len(left) * sum(map(len, right)))
        return _unique(tuple(dict.fromkeys(a + b)) for a in left.values() for b in right.values())

    def check_size(self, count: int) -> None:
        if count > MAX_TERMS:
            raise self.tokens.error(
                f"The formula expands to more than {MAX_TERMS:,} terms, too many to fit in memory. "
                "Keep only the interactions that you need."
            )

    def count_work(self, variables: int) -> None:
        """Bound the total expansion too, since a formula can repeat a large product many times."""
        self.expanded += variables
        self.check_size(self.expanded // 20)

    def power(self, depth: int) -> Terms:
        tokens, start = self.tokens, self.tokens.peek()
        terms = self.atom(depth)
        if not (spelling := tokens.accept("^", "**")):
            return terms
        exponent = arithmetic(tokens, depth + 1, UNARY_PRECEDENCE)
        if columns_of(exponent):
            raise tokens.error("A power must be a number. Write a:b for an interaction, or I(a^b).", start)
        variables = [variable for term in terms.values() for variable in term]
        if len(variables) != 1:
            raise tokens.error(
                "A power of several terms is ambiguous. Write I((a + b)^2) for the square of the sum, "
                "or a*b (that is, a + b + a:b) for the interactions.",
                start,
            )
        power = Variable.of(Operation("^", (variables[0].expression, exponent), spelling))
        if isinstance(variables[0].expression, Operation):
            # Without I(), the brackets of the base would be read as a group of terms.
            power = replace(power, source=f"I({power.source})")
        return _unique([(power,)])

    def atom(self, depth: int) -> Terms:
        tokens, start = self.tokens, self.tokens.peek()
        if tokens.accept("("):
            terms = self.sum(depth + 2)
            instruments = "Instruments are written 'y ~ x | d ~ z'. " if tokens.sees("=", "~") else ""
            tokens.expect(")", f"{instruments}Arithmetic and comparisons go inside I(...).")
            return terms
        if tokens.accept("."):
            self.has_dot = True
            self.count_work(len(self.dot))
            return _unique((Variable.of(Name(column)),) for column in self.dot)
        expression = operand(tokens, depth)
        if isinstance(expression, Constant) or not columns_of(expression):
            hint = "Put arithmetic inside I(...), and quote a column name with `back-ticks`."
            raise tokens.error(f"A constant is not a term. {hint}", start)
        return _unique([(Variable.of(expression),)])
