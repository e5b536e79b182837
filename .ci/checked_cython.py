"""Cython for the sanitized build: it checks each read or write of ``x[i]``, but not ``&x[i]``.

The loops take the address of an empty array's start and of an array's end, which Cython would
refuse. AddressSanitizer checks what is done with those pointers.
"""

from typing import Any
from unittest.mock import patch

from Cython.Compiler.ExprNodes import AmpersandNode, BufferIndexNode
from Cython.Compiler.Main import main

evaluate, look_up = AmpersandNode.generate_evaluation_code, BufferIndexNode.buffer_lookup_code


def evaluate_address(node: Any, code: Any) -> None:
    def unchecked(code: Any) -> Any:
        with patch.dict(code.globalstate.directives, boundscheck=False):
            return look_up(node.operand, code)

    if isinstance(node.operand, BufferIndexNode):
        node.operand.buffer_lookup_code = unchecked
    evaluate(node, code)


if __name__ == "__main__":
    AmpersandNode.generate_evaluation_code = evaluate_address
    main(command_line=True)
