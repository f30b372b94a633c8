"""What AMD's, NVIDIA's and Intel's compilers make of a GPU program. It needs no GPU.

    python -m benchmarks.vendors FILE.cl [--show] [--gpu NAME]

| For    | Install                                                                             |
|--------|-------------------------------------------------------------------------------------|
| AMD    | Debian's clang-15 and rocm-device-libs                                              |
| NVIDIA | Debian's clang-15 and libclc-15; PyPI's nvidia-cuda-nvcc-cu12, nvidia-cuda-nvdisasm |
| Intel  | Debian's intel-opencl-icd, which has ocloc                                          |

The counts are of machine code, with its waits and branches. NVIDIA's driver has a front end of its
own, for which clang stands in here, and the compilers in today's drivers are newer than these.
Clang 15 gives gfx1103 only 128 of its 256 registers.
"""

import argparse
import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from benchmarks.assembly import Dialect, Loop, busiest_loop

# As in tests/drivers: a child fails to start if another thread changes the environment meanwhile.
VARIABLES = dict(os.environ)
OPTIONS = "-cl-std=CL1.2", "-w", "-cl-fp32-correctly-rounded-divide-sqrt"

AMD = Dialect(
    noise=r";.*|^\s*\.\w+(\s.*)?$",
    multiply_add=r"\bv_(?:dual_)?(?:fma|fmac|fmaak|fmamk|fma_mix|mac|mad)_f32",
    no_return=r"s_branch|s_endpgm",
)
NVIDIA = Dialect(
    noise=r"/\*.*?\*/|//.*|^\s*\.\w+\s.*",
    multiply_add=r"\bFFMA\b",
    no_return=r"BRA `|EXIT|RET",
)
INTEL = Dialect(
    noise=r"//.*",
    # A narrower one computes an address or a constant, for all the lanes at once.
    multiply_add=r"\bmad \((?:8|16|32)\|M\d+\) +(?:\(\w+\)\S* +)?\S+:f\b",
    no_return=r"\(W\) +jmpi|.*\bEOT\b",
)


class Missing(Exception):
    """A compiler is not installed. The message names what to install."""


@dataclass(frozen=True)
class Usage:
    """What a kernel takes on one GPU. Of a program's kernels, it has the most of each."""

    registers: int  # of a work-item; on Intel, of a thread, which always has them all
    spilled: int  # bytes of a work-item that are in memory: spills, and private arrays
    lanes: int  # work-items in a wave. Intel's compiler narrows it when registers run short
    loop: Loop  # with the most multiply-adds

    @property
    def share(self) -> float:
        """Of multiply-adds among the loop's instructions."""
        return self.loop.multiply_adds / max(self.loop.instructions, 1)

    def __str__(self) -> str:
        return (
            f"{self.registers} registers, {self.lanes} lanes, {self.spilled} bytes spilled, "
            f"{self.loop.multiply_adds} multiply-adds in {self.loop.instructions} instructions "
            f"({self.share:.0%})"
        )


def _run(*command: object, text: str | None = None, **variables: str) -> tuple[str, str]:
    done = subprocess.run(
        list(map(str, command)),
        input=text,
        capture_output=True,
        text=True,
        env=VARIABLES | variables,
        timeout=300,
    )
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout, done.stderr


def _program(name: str, package: str) -> str:
    """NVIDIA's wheels put their programs in folders of their own."""
    wheels = Path(sysconfig.get_path("platlib")).glob(f"nvidia/*/bin/{name}")
    if not (found := min(wheels, default=None) or shutil.which(name)):
        raise Missing(f"install {package}")
    return str(found)


def _linked(libraries: Iterable[Path], package: str) -> list[str]:
    """The built-ins are linked in, or each would be a call that spills."""
    options = []
    for library in libraries:
        if not library.exists():
            raise Missing(f"install {package}")
        options += ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", str(library)]
    return options


def _numbers(pattern: str, text: str) -> list[int]:
    return [int(number) for number in re.findall(pattern, text)]


def clang(source: str, *options: str) -> str:
    """The assembly."""
    found = shutil.which("clang-15") or _program("clang", "clang-15")
    return _run(found, "-x", "cl", *options, "-S", "-o", "-", "-", text=source)[0]


def amd_options(gpu: str) -> list[str]:
    folder = next(Path("/usr/lib").glob("*/amdgcn/bitcode"), Path("/opt/rocm/amdgcn/bitcode"))
    version = gpu.removeprefix("gfx")
    if not (folder / f"oclc_isa_version_{version}.bc").exists():
        version = "1030"  # Debian 12's library ends before RDNA 3
    settings = ["daz_opt_off", "unsafe_math_off", "finite_only_off", "correctly_rounded_sqrt_on"]
    settings += [f"isa_version_{version}", "abi_version_400"]
    settings += [f"wavefrontsize64_{'off' if len(version) == 4 else 'on'}"]
    names = ["opencl", "ocml", "ockl", *(f"oclc_{setting}" for setting in settings)]
    linked = _linked((folder / f"{name}.bc" for name in names), "rocm-device-libs")
    return ["-target", "amdgcn-amd-amdhsa", f"-mcpu={gpu}", "-nogpulib", "-O3", *linked]


def _busiest(kernels: Iterable[str], dialect: Dialect) -> Loop:
    loops = (busiest_loop(kernel, dialect) for kernel in kernels)
    return max(loops, key=lambda loop: loop.multiply_adds)


def _amd(source: str, gpu: str, folder: Path) -> Usage:
    assembly = clang(source, *OPTIONS, *amd_options(gpu))
    registers, spilled, lanes = (
        max(_numbers(rf"\.{name}: +(\d+)", assembly))
        for name in ("vgpr_count", "private_segment_fixed_size", "wavefront_size")
    )
    kernels = re.findall(r",@function\n(.*?)\.Lfunc_end", assembly, re.DOTALL)
    return Usage(registers, spilled, lanes, _busiest(kernels, AMD))


def _nvidia(source: str, gpu: str, folder: Path) -> Usage:
    ptxas = _program("ptxas", "nvidia-cuda-nvcc-cu12")
    nvdisasm = _program("nvdisasm", "nvidia-cuda-nvdisasm")
    linked = _linked([Path("/usr/lib/clc/nvptx64--nvidiacl.bc")], "libclc-15")
    ptx = clang(source, *OPTIONS, "-target", "nvptx64-nvidia-nvcl", f"-march={gpu}", "-O3", *linked)
    (folder / "k.ptx").write_text(ptx)
    log = "".join(_run(ptxas, "-v", "-arch", gpu, folder / "k.ptx", "-o", folder / "k.cubin"))
    kernels = _run(nvdisasm, "-c", folder / "k.cubin")[0].split(".section\t")[1:]
    registers = max(_numbers(r"Used (\d+) registers", log))
    spilled = max(_numbers(r"(\d+) bytes stack frame", log))
    return Usage(registers, spilled, 32, _busiest(kernels, NVIDIA))


def _intel(source: str, gpu: str, folder: Path) -> Usage:
    (folder / "k.cl").write_text(source)
    dumps = folder / "dumps"
    command = [_program("ocloc", "intel-opencl-icd"), "compile", "-file", folder / "k.cl"]
    command += ["-device", gpu, "-options", " ".join(OPTIONS), "-out_dir", folder]
    _run(*command, IGC_ShaderDumpEnable="1", IGC_DumpToCustomDir=str(dumps))
    # The compiler dumps each attempt. Those whose code is in the binary are the ones that it kept.
    binary = b"".join(path.read_bytes() for path in folder.glob("*.bin"))
    kept = [x for x in dumps.glob("*.asm") if x.with_suffix(".dat").read_bytes() in binary]
    kernels = [path.read_text() for path in kept]
    lanes = min(_numbers(r"_simd(\d+)_", " ".join(path.name for path in kept)))
    registers = max(_numbers(r"numGRF=(\d+)", "".join(kernels)))
    spilled = max(sum(_numbers(r"//\.(?:spill|private memory) size (\d+)", x)) for x in kernels)
    # Those are a thread's bytes. Arc keeps private arrays elsewhere, and counts a work-item's.
    settings = "".join(path.read_text() for path in dumps.glob("*.cos"))
    arrays = max(_numbers(r"PerThreadPrivateMemorySize= *(\d+)", settings), default=0)
    return Usage(registers, -(-spilled // lanes) + arrays, lanes, _busiest(kernels, INTEL))


# A desktop card and an integrated GPU of AMD's; the RTX 30 series; Iris Xe and Arc.
GPUS = {"gfx1030": _amd, "gfx1103": _amd, "sm_86": _nvidia, "tgllp": _intel, "acm-g10": _intel}


@cache
def usage(source: str, gpu: str) -> Usage:
    """Takes up to two seconds, in other processes. Raises Missing without that GPU's compiler."""
    with tempfile.TemporaryDirectory() as folder:
        return GPUS[gpu](source, gpu, Path(folder))


def usages(source: str, gpus: Iterable[str] = GPUS) -> dict[str, Usage | Missing]:
    found: dict[str, Usage | Missing] = {}
    for gpu in gpus:
        try:
            found[gpu] = usage(source, gpu)
        except Missing as missing:
            found[gpu] = missing
    return found


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.vendors",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("file", type=Path, help="a program in OpenCL C")
    parser.add_argument("--show", action="store_true", help="print each loop's instructions")
    parser.add_argument("--gpu", action="append", choices=GPUS, help="the default is all of them")
    arguments = parser.parse_args()
    try:
        found = usages(arguments.file.read_text(), arguments.gpu or GPUS)
    except (OSError, RuntimeError) as error:
        parser.exit(1, f"{error}\n")
    for gpu, used in found.items():
        print(f"{gpu:8} {'missing: ' if isinstance(used, Missing) else ''}{used}")
        if arguments.show and isinstance(used, Usage):
            print(used.loop.text, end="\n\n")


if __name__ == "__main__":
    main()
