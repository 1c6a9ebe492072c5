"""What the installed Triton does with IR. Each function runs in the compiler's child process."""

from ttsolve.ir.target import Target

ALLOCATION = ("scf_to_cf", "allocate_shared", "allocate_tensor_memory")


def allocated(texts):
    """Each module after lowering `scf` and the two allocators, with no clean-up before them."""
    from ttsolve.compiler.passes import Backend, parse, run

    backend = Backend(Target.cuda(100), {})
    empty = backend.parse("module {}")
    passes = [
        one
        for one in backend.passes("make_llir", empty)
        if any(word in one.name for word in ALLOCATION)
    ]
    modules = [parse(text, empty.context) for text in texts]
    for module in modules:
        run(passes, module)
    return [str(module) for module in modules]


def verifies(texts):
    from ttsolve.compiler.passes import Backend, parse

    context = Backend(Target.cuda(100), {}).parse("module {}").context
    answers = []
    for text in texts:
        try:
            answers.append(bool(parse(text, context)))
        except RuntimeError:
            answers.append(False)
    return answers
