import re

from tests.drivers.catalogue import CALLS
from tests.drivers.planning import FAMILIES, launches
from xlk.compiler.codegen import frame, library, reuse
from xlk.compiler.codegen.environment import environment

# Plans do not render these, but every run of the catalogue on a driver does.
RUNTIME_TEMPLATES = {
    f"program/{name}.cl.j2" for name in ("addresses", "bundle", "chain", "crew", "library", "probe")
}


def defines_a_function_of(template, source):
    text = environment.loader.get_source(environment, template)[0]
    return any(f"xlk_{name}_" in source for name in re.findall(r"{%-? macro (\w+)", text))


def test_the_catalogue_reaches_every_template(monkeypatch):
    monkeypatch.setattr(environment, "cache", {})
    reuse.texts.clear()
    library._macros.cache_clear()
    frame.source_of.cache_clear()
    source = "".join(
        launch.source
        for traits in FAMILIES.values()
        for call in CALLS.values()
        for launch in launches(call, **traits, max_group=256, local_memory=32768, fp64=True)
    )
    # All of lib/ is loaded at once, so there a template counts only if a kernel calls into it.
    reached = {
        name
        for _, name in environment.cache
        if not name.startswith("lib/") or defines_a_function_of(name, source)
    }
    missed = set(environment.list_templates()) - reached - RUNTIME_TEMPLATES
    assert not missed, f"add tiny calls to xlk/tools/samples that render {sorted(missed)}"
