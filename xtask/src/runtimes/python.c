// Has the compiler print the fields of `Offsets` for the CPython whose headers it is given.
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>

#include "pycore_interp.h"
#include "pycore_runtime.h"
#if PY_MINOR_VERSION >= 11
#include "pycore_frame.h"
#endif
#if PY_MINOR_VERSION >= 14
#include "pycore_interpframe_structs.h"
#endif

#define VALUE(name, value) __asm__ volatile("\n@field " #name " %c0" ::"i"(value))
#define FIELD(name, type, member) VALUE(name, offsetof(type, member))
#define ABSENT(name) VALUE(name, 0)
// From 3.13 the runtime starts with some of its own offsets, which must agree with ours.
#define CHECK(listed, type, member)                                            \
    __asm__ volatile("\n@check %c0 %c1" ::"i"(offsetof(_Py_DebugOffsets, listed)), \
                     "i"(offsetof(type, member)))

#define STATE_BIT(name, member)                                                \
    do {                                                                       \
        union {                                                                \
            __typeof__(((PyASCIIObject *)0)->state) state;                     \
            unsigned bits;                                                     \
        } both = {.bits = 0};                                                  \
        both.state.member = 1;                                                 \
        VALUE(name, __builtin_ctz(both.bits));                                 \
    } while (0)

void runtime(void) {
    VALUE(minor, PY_MINOR_VERSION);
#if PY_MINOR_VERSION >= 12
    FIELD(runtime_key, _PyRuntimeState, autoTSSkey);
#else
    FIELD(runtime_key, _PyRuntimeState, gilstate.autoTSSkey);
#endif
    FIELD(runtime_interpreter, _PyRuntimeState, interpreters.main);
#if PY_MINOR_VERSION >= 11
    FIELD(interpreter_threads, PyInterpreterState, threads.head);
#else
    FIELD(interpreter_threads, PyInterpreterState, tstate_head);
#endif
}

void state(void) {
    FIELD(state_next, PyThreadState, next);
    FIELD(state_interpreter, PyThreadState, interp);
    FIELD(state_thread_id, PyThreadState, thread_id);
#if PY_MINOR_VERSION >= 13
    FIELD(state_frame, PyThreadState, current_frame);
#elif PY_MINOR_VERSION >= 11
    ABSENT(state_frame);
#else
    FIELD(state_frame, PyThreadState, frame);
#endif
#if PY_MINOR_VERSION >= 11
    FIELD(state_stack_top, PyThreadState, datastack_top);
#else
    ABSENT(state_stack_top);
#endif
#if PY_MINOR_VERSION == 10
    FIELD(state_cframe, PyThreadState, cframe);
    ABSENT(cframe_frame);
    FIELD(cframe_previous, CFrame, previous);
#elif PY_MINOR_VERSION == 11 || PY_MINOR_VERSION == 12
    FIELD(state_cframe, PyThreadState, cframe);
    FIELD(cframe_frame, _PyCFrame, current_frame);
    FIELD(cframe_previous, _PyCFrame, previous);
#else
    ABSENT(state_cframe);
    ABSENT(cframe_frame);
    ABSENT(cframe_previous);
#endif
}

void frame(void) {
#if PY_MINOR_VERSION >= 11
    FIELD(frame_previous, _PyInterpreterFrame, previous);
    FIELD(frame_owner, _PyInterpreterFrame, owner);
    FIELD(frame_size, _PyInterpreterFrame, localsplus);
#else
    FIELD(frame_previous, PyFrameObject, f_back);
    FIELD(frame_owner, PyFrameObject, f_gen);
    FIELD(frame_size, PyFrameObject, f_blockstack);
#endif
#if PY_MINOR_VERSION >= 13
    FIELD(frame_code, _PyInterpreterFrame, f_executable);
    FIELD(frame_instruction, _PyInterpreterFrame, instr_ptr);
#elif PY_MINOR_VERSION >= 11
    FIELD(frame_code, _PyInterpreterFrame, f_code);
    FIELD(frame_instruction, _PyInterpreterFrame, prev_instr);
#else
    FIELD(frame_code, PyFrameObject, f_code);
    FIELD(frame_instruction, PyFrameObject, f_lasti);
#endif
#if PY_MINOR_VERSION == 9
    FIELD(frame_is_entry, PyFrameObject, f_executing);
#elif PY_MINOR_VERSION == 10
    FIELD(frame_is_entry, PyFrameObject, f_stackdepth);
    _Static_assert(offsetof(PyFrameObject, f_lineno) == offsetof(PyFrameObject, f_lasti) + 4, "");
#elif PY_MINOR_VERSION == 11
    FIELD(frame_is_entry, _PyInterpreterFrame, is_entry);
#else
    ABSENT(frame_is_entry);
#endif
#if PY_MINOR_VERSION >= 14 && defined(Py_GIL_DISABLED)
    FIELD(frame_copy, _PyInterpreterFrame, tlbc_index);
    FIELD(code_copies, PyCodeObject, co_tlbc);
#else
    ABSENT(frame_copy);
    ABSENT(code_copies);
#endif
}

void code(void) {
    FIELD(code_first_line, PyCodeObject, co_firstlineno);
    FIELD(code_file, PyCodeObject, co_filename);
#if PY_MINOR_VERSION >= 10
    FIELD(code_lines, PyCodeObject, co_linetable);
#else
    FIELD(code_lines, PyCodeObject, co_lnotab);
#endif
#if PY_MINOR_VERSION >= 11
    FIELD(code_name, PyCodeObject, co_qualname);
    FIELD(code_first_traceable, PyCodeObject, _co_firsttraceable);
    FIELD(code_bytecode, PyCodeObject, co_code_adaptive);
    FIELD(code_size, PyCodeObject, co_code_adaptive);
#else
    FIELD(code_name, PyCodeObject, co_name);
    ABSENT(code_first_traceable);
    ABSENT(code_bytecode);
    VALUE(code_size, sizeof(PyCodeObject));
#endif
}

void objects(void) {
    _Static_assert(offsetof(PyASCIIObject, length) == offsetof(PyVarObject, ob_size), "");
    FIELD(object_type, PyObject, ob_type);
    FIELD(object_length, PyVarObject, ob_size);
    FIELD(bytes_text, PyBytesObject, ob_sval);
    FIELD(string_state, PyASCIIObject, state);
    STATE_BIT(string_width_bit, kind);
    STATE_BIT(string_compact_bit, compact);
    STATE_BIT(string_ascii_bit, ascii);
    VALUE(ascii_text, sizeof(PyASCIIObject));
    VALUE(other_text, sizeof(PyCompactUnicodeObject));
}

#if PY_MINOR_VERSION >= 13
void checks(void) {
    CHECK(thread_state.current_frame, PyThreadState, current_frame);
    CHECK(thread_state.thread_id, PyThreadState, thread_id);
    CHECK(interpreter_frame.previous, _PyInterpreterFrame, previous);
    CHECK(interpreter_frame.instr_ptr, _PyInterpreterFrame, instr_ptr);
    CHECK(interpreter_frame.owner, _PyInterpreterFrame, owner);
    CHECK(code_object.filename, PyCodeObject, co_filename);
    CHECK(code_object.qualname, PyCodeObject, co_qualname);
    CHECK(code_object.linetable, PyCodeObject, co_linetable);
    CHECK(code_object.co_code_adaptive, PyCodeObject, co_code_adaptive);
}
#endif
