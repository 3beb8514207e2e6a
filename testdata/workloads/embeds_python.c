// A program that has Python inside. Its script calls back into the program.
#include <Python.h>

static volatile unsigned long sink;

static PyObject *host_callback(PyObject *module, PyObject *arguments) {
    for (long step = 0; step < 300000000; step++) sink++;
    Py_RETURN_NONE;
}

static PyMethodDef callback = {"callback", host_callback, METH_NOARGS, NULL};

__attribute__((noinline)) static int run_script(void) {
    PyObject_SetAttrString(PyImport_AddModule("__main__"), "callback", PyCFunction_New(&callback, NULL));
    return PyRun_SimpleString("def script():\n    callback()\nscript()\n") != 0;
}

int main(void) {
    Py_Initialize();
    int status = run_script();
    Py_Finalize();
    return status;
}
