from triton.runtime import interpreter


def allow_tensors_as_loop_bounds():
    """Triton 3.6's interpreter makes a loop's bound with int(array), which NumPy has stopped allowing."""
    patch = interpreter._patch_lang_tensor

    def index_by_item(tensor, scope):
        patch(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = index_by_item
