// Prints where a Python's headers put the fields that the recorder reads, in the form of `Layout::describe`.
#define Py_BUILD_CORE 1
#include <Python.h>
#include <opcode.h>
#include <stddef.h>
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#include <internal/pycore_runtime.h>
#endif
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#endif

#define VALUE(name, value) printf(#name " %d\n", (int)(value))
#define FIELD(name, type, field) VALUE(name, offsetof(type, field))

// The position of the first bit that is set in a string's state.
static int first_bit(PyASCIIObject string) {
    unsigned state;
    memcpy(&state, &string.state, sizeof state);
    return __builtin_ctz(state);
}

int main(void) {
    FIELD(CodeFile, PyCodeObject, co_filename);
    FIELD(CodeLineTable, PyCodeObject, co_linetable);
    FIELD(CodeFirstLine, PyCodeObject, co_firstlineno);
    FIELD(ObjectType, PyObject, ob_type);
    FIELD(ObjectSize, PyVarObject, ob_size);
    FIELD(TypeName, PyTypeObject, tp_name);
    FIELD(BytesData, PyBytesObject, ob_sval);
    FIELD(StringState, PyASCIIObject, state);
    FIELD(StringLength, PyASCIIObject, length);
    VALUE(StringAsciiData, sizeof(PyASCIIObject));
    VALUE(StringData, sizeof(PyCompactUnicodeObject));
    VALUE(StringKindBit, first_bit((PyASCIIObject){.state.kind = 1}));
#if PY_MINOR_VERSION == 10
    FIELD(CodeName, PyCodeObject, co_name);
    FIELD(CodeBytecode, PyCodeObject, co_code);
#else
    FIELD(CodeName, PyCodeObject, co_qualname);
    FIELD(CodeBytecode, PyCodeObject, co_code_adaptive);
    FIELD(RuntimeInterpreters, _PyRuntimeState, interpreters.head);
    FIELD(InterpreterNext, PyInterpreterState, next);
    FIELD(InterpreterThreads, PyInterpreterState, threads.head);
    FIELD(ThreadNext, PyThreadState, next);
    FIELD(ThreadNativeId, PyThreadState, native_thread_id);
    FIELD(ThreadDataStack, PyThreadState, datastack_chunk);
    FIELD(FramePrevious, _PyInterpreterFrame, previous);
    FIELD(FrameOwner, _PyInterpreterFrame, owner);
#endif
#if PY_MINOR_VERSION == 11
    FIELD(FrameIsEntry, _PyInterpreterFrame, is_entry);
#endif
#if PY_MINOR_VERSION == 11 || PY_MINOR_VERSION == 12
    FIELD(ThreadFrame, PyThreadState, cframe);
    FIELD(CFrameFrame, _PyCFrame, current_frame);
    FIELD(FrameCode, _PyInterpreterFrame, f_code);
    FIELD(FrameInstruction, _PyInterpreterFrame, prev_instr);
#elif PY_MINOR_VERSION >= 13
    FIELD(ThreadFrame, PyThreadState, current_frame);
    FIELD(FrameCode, _PyInterpreterFrame, f_executable);
    FIELD(FrameInstruction, _PyInterpreterFrame, instr_ptr);
#endif
#if PY_MINOR_VERSION >= 11 && PY_MINOR_VERSION <= 13
    VALUE(Return, RETURN_VALUE);
    VALUE(Return, RETURN_GENERATOR);
#endif
#if PY_MINOR_VERSION == 12 || PY_MINOR_VERSION == 13
    VALUE(Return, RETURN_CONST);
#endif
#if PY_MINOR_VERSION >= 14 && defined(Py_GIL_DISABLED)
    FIELD(FrameBytecodeCopy, _PyInterpreterFrame, tlbc_index);
    FIELD(CodeBytecodeCopies, PyCodeObject, co_tlbc);
#endif
}
