// Has the compiler print the fields of `Offsets` for the PHP whose headers it is given.
#define _GNU_SOURCE 1
#include <php.h>
#include <stddef.h>
#include <zend_generators.h>

#define VALUE(name, value) __asm__ volatile("\n@field " #name " %c0" ::"i"(value))
#define FIELD(name, type, member) VALUE(name, offsetof(type, member))
// The walker reads each structure up to the field that it takes to be the last.
#define BEFORE(type, member, last) _Static_assert(offsetof(type, member) < offsetof(type, last), "")

_Static_assert(offsetof(zend_function, type) == 0, "");
BEFORE(zend_execute_data, This, prev_execute_data);
BEFORE(zend_internal_function, scope, handler);
BEFORE(zend_op_array, filename, line_start);
BEFORE(zend_op_array, opcodes, line_start);
BEFORE(zend_op_array, last, line_start);
BEFORE(zend_generator, node.children, node.child);

void fields(void) {
    FIELD(globals_frame, zend_executor_globals, current_execute_data);
    FIELD(frame_opline, zend_execute_data, opline);
    FIELD(frame_return_value, zend_execute_data, return_value);
    FIELD(frame_function, zend_execute_data, func);
    FIELD(frame_this, zend_execute_data, This.value.obj);
    FIELD(frame_flags, zend_execute_data, This.u1.type_info);
    FIELD(frame_previous, zend_execute_data, prev_execute_data);
    FIELD(function_name, zend_function, common.function_name);
    FIELD(function_class, zend_function, common.scope);
    FIELD(function_handler, zend_internal_function, handler);
    FIELD(function_opcodes, zend_op_array, opcodes);
    FIELD(function_opcode_count, zend_op_array, last);
    FIELD(function_file, zend_op_array, filename);
    FIELD(function_first_line, zend_op_array, line_start);
    FIELD(class_name, zend_class_entry, name);
    FIELD(string_type, zend_string, gc.u.type_info);
    FIELD(string_hash, zend_string, h);
    FIELD(string_len, zend_string, len);
    FIELD(string_text, zend_string, val);
    VALUE(opline_size, sizeof(zend_op));
    FIELD(opline_line, zend_op, lineno);
    FIELD(generator_frame, zend_generator, execute_data);
    FIELD(generator_children, zend_generator, node.children);
    FIELD(generator_child, zend_generator, node.child.single);
    VALUE(type_string, IS_STRING);
    VALUE(type_object, IS_OBJECT);
    VALUE(internal_function, ZEND_INTERNAL_FUNCTION);
    VALUE(user_function, ZEND_USER_FUNCTION);
    VALUE(eval_code, ZEND_EVAL_CODE);
    VALUE(call_top, ZEND_CALL_TOP);
}
