//! Made by `cargo xtask offsets php`, which says where each version's are from. Do not edit.

use profiler_common::script::php::Offsets;

#[rustfmt::skip]
pub const VERSIONS: &[(&str, Offsets)] = &[
    ("8.2", Offsets {
        globals_frame: 488, frame_opline: 0, frame_return_value: 16, frame_function: 24,
        frame_this: 32, frame_flags: 40, frame_previous: 48, function_name: 8,
        function_class: 16, function_handler: 72, function_opcodes: 88, function_opcode_count: 80,
        function_file: 152, function_first_line: 160, class_name: 8, string_type: 4,
        string_hash: 8, string_len: 16, string_text: 24, opline_size: 32,
        opline_line: 24, generator_frame: 56, generator_children: 160, generator_child: 168,
        type_string: 6, type_object: 8, internal_function: 1, user_function: 2,
        eval_code: 4, call_top: 131072,
    }),
    ("8.3", Offsets {
        globals_frame: 488, frame_opline: 0, frame_return_value: 16, frame_function: 24,
        frame_this: 32, frame_flags: 40, frame_previous: 48, function_name: 8,
        function_class: 16, function_handler: 72, function_opcodes: 80, function_opcode_count: 76,
        function_file: 144, function_first_line: 152, class_name: 8, string_type: 4,
        string_hash: 8, string_len: 16, string_text: 24, opline_size: 32,
        opline_line: 24, generator_frame: 56, generator_children: 160, generator_child: 168,
        type_string: 6, type_object: 8, internal_function: 1, user_function: 2,
        eval_code: 4, call_top: 131072,
    }),
    ("8.4", Offsets {
        globals_frame: 488, frame_opline: 0, frame_return_value: 16, frame_function: 24,
        frame_this: 32, frame_flags: 40, frame_previous: 48, function_name: 8,
        function_class: 16, function_handler: 88, function_opcodes: 104, function_opcode_count: 96,
        function_file: 168, function_first_line: 176, class_name: 8, string_type: 4,
        string_hash: 8, string_len: 16, string_text: 24, opline_size: 32,
        opline_line: 24, generator_frame: 56, generator_children: 160, generator_child: 168,
        type_string: 6, type_object: 8, internal_function: 1, user_function: 2,
        eval_code: 4, call_top: 131072,
    }),
    ("8.5", Offsets {
        globals_frame: 512, frame_opline: 0, frame_return_value: 16, frame_function: 24,
        frame_this: 32, frame_flags: 40, frame_previous: 48, function_name: 8,
        function_class: 16, function_handler: 88, function_opcodes: 104, function_opcode_count: 96,
        function_file: 168, function_first_line: 176, class_name: 8, string_type: 4,
        string_hash: 8, string_len: 16, string_text: 24, opline_size: 32,
        opline_line: 24, generator_frame: 56, generator_children: 160, generator_child: 168,
        type_string: 6, type_object: 8, internal_function: 1, user_function: 2,
        eval_code: 4, call_top: 131072,
    }),
];
