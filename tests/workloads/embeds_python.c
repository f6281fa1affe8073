// Runs Python's library. Built without -fPIC, it has its own copies of the variables that it names.
#include <Python.h>

int main(int count, char **arguments) {
    if (getenv("TYPES")) printf("%s %s\n", PyCode_Type.tp_name, PyUnicode_Type.tp_name);
    return Py_BytesMain(count, arguments);
}
