"""Cut expressions on jets, such as `pt > 30 and abs(eta) < 2.4`.

numexpr computes them. It knows neither `and` nor `&&`, and gives `&` precedence over comparisons, so the expression is
parsed first and rewritten in numexpr's syntax. Only numbers, listed functions and generated names reach numexpr.
"""

import ast
import re
from collections.abc import Collection
from difflib import get_close_matches

import awkward as ak
import numexpr
import numpy as np

from jettok.arguments import require_type
from jettok.errors import JettokError
from jettok.jagged import Jagged
from jettok.physics.kinematics import P4, compute_mass, to_pt_eta_phi
from jettok.trees.traversal import get_root_p4

RECO_VARIABLES = ("pt", "eta", "phi", "mass", "energy", "n_constituents")
NUMERIC_FUNCTIONS = ("abs", "sqrt", "exp", "log", "log10", "sin", "cos", "sinh", "cosh", "hypot", "minimum", "maximum")
BOOLEAN_FUNCTIONS = ("isnan", "isfinite")
ARITHMETIC_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Mod: "%", ast.Pow: "**"}
COMPARISON_OPERATORS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
# From the syntax of C++ and numpy to that of Python, in this order.
REPLACEMENTS = {r"&&?": " and ", r"\|\|?": " or ", r"!(?!=)|~": " not ", r"\bfabs\b": "abs", r"\s+": " "}


def _make_cut_error(expression: str, cause: str) -> JettokError:
    return JettokError(f"cut {expression!r:.200}: {cause}")


class _CutTranslator:
    """`text` is the cut in numexpr's syntax. `alias_by_name` has the name in `text` of each variable in the cut."""

    def __init__(self, expression: str) -> None:
        require_type("cut", expression, str)
        self.expression = expression
        self.alias_by_name: dict[str, str] = {}
        self.flag_names: set[str] = set()  # variables that serve as conditions
        source = expression
        for pattern, replacement in REPLACEMENTS.items():
            source = re.sub(pattern, replacement, source)
        try:
            self.text = self._format_condition(ast.parse(source.strip(), mode="eval").body)
        except (SyntaxError, RecursionError, MemoryError, OverflowError) as error:
            cause = "cannot be parsed; expected a condition such as 'pt > 30 and abs(eta) < 2.4 and flavour == 5'"
            raise _make_cut_error(expression, cause) from error

    def _format_condition(self, node: ast.expr) -> str:
        match node:
            case ast.BoolOp(operator, operands):
                separator = " & " if isinstance(operator, ast.And) else " | "
                return f"({separator.join(map(self._format_condition, operands))})"
            case ast.UnaryOp(ast.Not(), operand):
                return f"(~{self._format_condition(operand)})"
            case ast.Compare(left, operators, operands):
                return f"({' & '.join(map(self._format_comparison, [left, *operands], operators, operands))})"
            case ast.Call(ast.Name(name), [argument], []) if name in BOOLEAN_FUNCTIONS:
                return f"{name}({self._format_number(argument)})"
            case ast.Name() | ast.Attribute():
                self.flag_names.add(ast.unparse(node))
                return f"(abs({self._format_number(node)}) > 0)"  # false for NaN
        raise _make_cut_error(self.expression, f"expected a comparison in place of {ast.unparse(node)!r:.80}")

    def _format_comparison(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> str:
        if type(operator) in COMPARISON_OPERATORS:
            return f"({self._format_number(left)} {COMPARISON_OPERATORS[type(operator)]} {self._format_number(right)})"
        if isinstance(operator, ast.In | ast.NotIn) and isinstance(right, ast.Tuple | ast.List) and right.elts:
            is_member = " | ".join(self._format_comparison(left, ast.Eq(), member) for member in right.elts)
            return f"({is_member})" if isinstance(operator, ast.In) else f"(~({is_member}))"
        raise _make_cut_error(self.expression, "compare with <, <=, >, >=, ==, != or, as in 'flavour in (4, 5)', in")

    def _format_number(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(int() | float() as value) if np.isfinite(float(value)):
                return repr(float(value))  # A power of integer constants could take hours to compute.
            case ast.Name() | ast.Attribute():  # Delphes's branches have names such as Jet.BTag.
                return self.alias_by_name.setdefault(ast.unparse(node), f"variable{len(self.alias_by_name)}")
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return f"({'-' if isinstance(sign, ast.USub) else '+'}{self._format_number(operand)})"
            case ast.BinOp(left, operator, right) if type(operator) in ARITHMETIC_OPERATORS:
                symbol = ARITHMETIC_OPERATORS[type(operator)]
                return f"({self._format_number(left)} {symbol} {self._format_number(right)})"
            case ast.Call(ast.Name(name), arguments, []) if name in NUMERIC_FUNCTIONS:
                return f"{name}({', '.join(map(self._format_number, arguments))})"
            case ast.BoolOp():
                cause = "& and | join conditions and are not bitwise; to test the bit of value 2, write 'x % 4 >= 2'"
            case _:
                cause = (
                    f"{ast.unparse(node)!r:.80} is not a finite number, a variable, one of the operations "
                    f"{' '.join(ARITHMETIC_OPERATORS.values())} or a call of {', '.join(NUMERIC_FUNCTIONS)}"
                )
        raise _make_cut_error(self.expression, cause)


def parse_cut_variables(expression: str) -> list[str]:
    """Return the names of the variables in a cut. Raises a `JettokError` if its syntax is invalid."""
    return list(_CutTranslator(expression).alias_by_name)


def count_constituents(node_counts: np.ndarray) -> np.ndarray:
    """A clustering history of N constituents has 2 N - 1 nodes."""
    return (node_counts + 1) // 2


def _compute_reco_variables(jets: ak.Array) -> dict[str, np.ndarray]:
    """Return the `RECO_VARIABLES`, each of shape (jets,). They are 0 for a jet without constituents."""
    reco = Jagged.from_awkward(jets["reco"], dict.fromkeys(P4, np.float32))
    p4 = get_root_p4(reco)
    values = (*to_pt_eta_phi(p4), compute_mass(p4), p4[:, -1], count_constituents(reco.counts))
    return dict(zip(RECO_VARIABLES, values, strict=True))


def _read_numeric_field(jets: ak.Array, name: str) -> np.ndarray | None:
    """Return None unless the field holds one number for each jet. A missing value is masked."""
    field_type = jets[name].type.content
    if isinstance(field_type, ak.types.OptionType):
        field_type = field_type.content
    return ak.to_numpy(jets[name]) if isinstance(field_type, ak.types.NumpyType) else None


def read_variables(jets: ak.Array, names: Collection[str], argument: str) -> dict[str, np.ndarray]:
    """Return numeric fields or `RECO_VARIABLES` as float64, with NaN if missing. `argument` starts an error message."""
    needs_reco = "reco" in jets.fields and not set(names).isdisjoint(RECO_VARIABLES)
    reco_variables = _compute_reco_variables(jets) if needs_reco else {}
    values_by_name = {}
    for name in names:
        values = _read_numeric_field(jets, name) if name in jets.fields else reco_variables.get(name)
        if values is None:
            fields = [field for field in jets.fields if _read_numeric_field(jets, field) is not None]
            known_names = list(dict.fromkeys([*RECO_VARIABLES, *fields]))
            hint = "".join(f" (did you mean {match}?)" for match in get_close_matches(name.lower(), known_names, 1))
            raise JettokError(
                f"{argument}: the jets have no numeric variable {name!r:.80}{hint}; they have {', '.join(known_names)}"
            )
        values_by_name[name] = np.ma.filled(values.astype(np.float64), np.nan)
    return values_by_name


def select_jets(jets: ak.Array, expression: str) -> np.ndarray:
    """Return the mask, of shape (jets,), of the jets that pass a cut.

    Args:
        jets: Jet records.
        expression: Comparisons joined by `and`, `or` and `not`, or by `&&`, `||` and `!`. The variables are the jets'
            numeric fields, and `pt`, `eta`, `phi`, `mass`, `energy` (GeV) and `n_constituents` of the reco tree. A
            missing value is NaN, which fails every comparison but `!=`.
    """
    require_type("jets", jets, ak.Array)
    cut = _CutTranslator(expression)
    values_by_name = read_variables(jets, cut.alias_by_name, f"cut {expression!r:.200}")
    for name in sorted(cut.flag_names):
        if name not in jets.fields or ak.to_numpy(jets[name]).dtype.kind == "f":
            raise _make_cut_error(expression, f"expected a comparison in place of {name!r}, which is not a flag")
    values_by_alias = {cut.alias_by_name[name]: values for name, values in values_by_name.items()}
    if not values_by_alias:
        raise _make_cut_error(expression, "it has no variable")
    try:
        mask = numexpr.evaluate(cut.text, values_by_alias, {}, sanitize=True)
    except (ArithmeticError, NotImplementedError, RecursionError, SyntaxError, TypeError, ValueError) as error:
        raise _make_cut_error(expression, f"cannot be computed ({error})") from error
    return np.broadcast_to(mask, len(jets)).copy()
