// Has the compiler print where Ruby 3.1 keeps a class's variables, of which its name is the first.
// That release ships its internal definitions as one header, which `-include` gives.
#define FIELD(name, type, member) \
    __asm__ volatile("\n@field " #name " %c0" ::"i"(__builtin_offsetof(type, member)))

void fields(void) {
    FIELD(class_extension, struct RClass, ptr);
    FIELD(extension_variables, struct rb_classext_struct, iv_tbl);
    FIELD(table_entries, struct st_table, entries);
}
