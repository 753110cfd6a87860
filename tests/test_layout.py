"""The shape of the package. `lint-imports` checks the direction of its layers."""

import ast
import re
from pathlib import Path

from soar_jax.training.terms import Forward

ROOT = Path(__file__).parents[1]
MODULES = sorted((ROOT / "soar_jax").rglob("*.py"))


def test_no_folder_has_more_than_15_modules():
    assert max(len(list(module.parent.glob("*.py"))) for module in MODULES) <= 15


def test_only_the_upper_layers_see_a_config():
    def sees_config(module):
        names = {node.id for node in ast.walk(ast.parse(module.read_text())) if isinstance(node, ast.Name)}
        return "ConfigDict" in names

    layers = {module.relative_to(ROOT).parts[1] for module in MODULES if sees_config(module)}
    assert layers <= {"config", "experiment", "studies", "cli", "launchers"}


def test_the_docs_list_every_field_that_a_term_receives():
    page = (ROOT / "docs" / "studies.md").read_text()
    assert set(Forward._fields) <= set(re.findall(r"`(\w+)`", page.partition("### What a term receives")[2]))


def test_every_public_function_and_class_has_a_docstring():
    """A method may leave it to the one that it overrides."""

    def public(body):
        return [node for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name[0] != "_"]

    tops = [node for module in MODULES for node in public(ast.parse(module.read_text()).body)]
    methods = [(top, method) for top in tops if isinstance(top, ast.ClassDef) for method in public(top.body)]
    explained = {method.name for _, method in methods if ast.get_docstring(method)}
    bare = [top.name for top in tops if not ast.get_docstring(top)]
    bare += [m.name for top, m in methods if not ast.get_docstring(m) and not (top.bases and m.name in explained)]
    assert bare == []
