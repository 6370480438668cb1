import triton
from triton.backends.compiler import GPUTarget


class Compiling:
    """Takes a kernel's place, and compiles it for the arguments that a launch would get."""

    def __init__(self, kernel, capability):
        self.kernel, self.target = kernel, GPUTarget("cuda", capability, 32)
        self.ptx = None

    def __getitem__(self, grid):
        def launch(*arguments, **sizes):
            options = {name: sizes.pop(name) for name in ("num_warps", "num_stages") if name in sizes}
            types = [triton.runtime.jit.mangle_type(argument) for argument in arguments]
            signature = dict(zip(self.kernel.arg_names, types, strict=False)) | dict.fromkeys(sizes, "constexpr")
            for name in [name for name, value in sizes.items() if hasattr(value, "data_ptr")]:
                signature[name] = triton.runtime.jit.mangle_type(sizes.pop(name))
            aligned = {
                (n,): [["tt.divisibility", 16]]
                for n, (kind, argument) in enumerate(zip(types, arguments, strict=True))
                if kind.startswith("*") or (isinstance(argument, int) and argument % 16 == 0)
            }
            source = triton.compiler.ASTSource(self.kernel, signature, sizes, aligned)
            compiled = triton.compile(source, self.target, options)
            assert compiled.metadata.shared <= 99 * 1024  # what an L40S has
            self.ptx = compiled.asm["ptx"]

        return launch
