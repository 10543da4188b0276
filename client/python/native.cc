// ug_tune._native: the C++ library, for any Python from 3.11. _native.pyi has the signatures.
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include <stdexcept>

#include "ug_tune/ug_tune.h"

namespace {

using ug_tune::Function;
using Owned = std::unique_ptr<PyObject, decltype(&Py_DecRef)>;

// Python's own error is set.
struct PythonError {};

template <typename T>
T Checked(T value) {
  if (PyErr_Occurred() != nullptr) throw PythonError();
  return value;
}

Owned Own(PyObject* object) { return {Checked(object), Py_DecRef}; }

template <PyObject* (*kBody)(PyObject*)>
PyObject* WithPythonErrors(PyObject* /*module*/, PyObject* arguments) {
  try {
    return kBody(arguments);
  } catch (const PythonError&) {
    return nullptr;
  } catch (const std::invalid_argument& error) {
    return PyErr_Format(PyExc_ValueError, "%s", error.what());
  } catch (const std::exception& error) {
    return PyErr_Format(PyExc_RuntimeError, "%s", error.what());
  }
}

template <typename Action>
auto WithoutGil(const Action& action) {
  const std::unique_ptr<PyThreadState, decltype(&PyEval_RestoreThread)> state(PyEval_SaveThread(),
                                                                              PyEval_RestoreThread);
  return action();
}

const Function& FunctionIn(PyObject* capsule) {
  return *static_cast<Function*>(Checked(PyCapsule_GetPointer(capsule, nullptr)));
}

ug_tune::Watcher WatcherFor(PyObject* callback) {
  return [callback](const ug_tune::Progress& progress) {
    const PyGILState_STATE state = PyGILState_Ensure();
    // Being Python code, the callback is also where Ctrl-C is raised.
    PyObject* result =
        PyObject_CallFunction(callback, "sdddI", progress.phase.c_str(), progress.elapsed_s,
                              progress.best_us, progress.default_us, progress.measured);
    Py_DecRef(result);
    PyGILState_Release(state);
    if (result == nullptr) throw PythonError();
  };
}

PyObject* Load(PyObject* arguments) {
  const char* how = nullptr;
  const char* server = nullptr;
  const char* source = nullptr;
  const char* name = nullptr;
  const char* device = nullptr;
  int from_file = 0;
  int force = 0;
  int tf32 = 0;
  PyObject* sizes = nullptr;
  PyObject* callback = nullptr;
  ug_tune::Kernel kernel;
  ug_tune::Options options;
  Checked(PyArg_ParseTuple(arguments, "ss(psO!sII)(sdIKppII)O", &how, &server, &from_file, &source,
                           &PyDict_Type, &sizes, &name, &kernel.grid, &kernel.block, &device,
                           &options.budget_s, &options.trials, &options.seed, &force, &tf32,
                           &options.threads, &options.alignment, &callback));
  if (from_file != 0) kernel.form = ug_tune::Kernel::Form::kFile;
  kernel.source = source;
  kernel.name = name;
  options.device = device;
  options.force = force != 0;
  options.tf32 = tf32 != 0;
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t at = 0; PyDict_Next(sizes, &at, &key, &value) != 0;) {
    const std::string size = Checked(PyUnicode_AsUTF8AndSize(key, nullptr));
    kernel.sizes[size] = Checked(PyLong_AsLongLong(value));
  }
  const std::optional<Function> function = WithoutGil([&]() -> std::optional<Function> {
    const ug_tune::Client client({server});
    if (std::string_view(how) == "lookup") return client.Lookup(kernel, options);
    if (std::string_view(how) == "start") return client.Start(kernel, options);
    return client.Tune(kernel, options, WatcherFor(callback));
  });
  if (!function) return Py_NewRef(Py_None);
  return PyCapsule_New(new Function(*function), nullptr, [](PyObject* capsule) {
    delete static_cast<Function*>(PyCapsule_GetPointer(capsule, nullptr));
  });
}

PyObject* Describe(PyObject* capsule) {
  const ug_tune::Info& info = FunctionIn(capsule).info();
  const auto flag = [](bool value) { return value ? Py_True : Py_False; };
  const Owned parameters = Own(PyList_New(0));
  for (const ug_tune::Parameter& p : info.parameters) {
    const Owned shape = Own(PyList_New(0));
    for (const int64_t extent : p.shape)
      PyList_Append(shape.get(), Own(PyLong_FromLongLong(extent)).get());
    PyList_Append(
        parameters.get(),
        Own(Py_BuildValue("ssNOOOO", p.name.c_str(), p.dtype.c_str(), PyList_AsTuple(shape.get()),
                          flag(p.scalar), flag(p.input), flag(p.output), flag(p.partly_written)))
            .get());
  }
  return Py_BuildValue("O(sOOIKsOOssdd)", parameters.get(), info.name.c_str(),
                       flag(info.open_ended), flag(info.on_gpu), info.alignment,
                       info.workspace_bytes, info.schedule.c_str(), flag(info.tuned),
                       flag(info.cached), info.key.c_str(), info.device.c_str(), info.time_us,
                       info.default_time_us);
}

PyObject* Wait(PyObject* arguments) {
  PyObject* capsule = nullptr;
  double seconds = 0;
  Checked(PyArg_ParseTuple(arguments, "Od", &capsule, &seconds));
  const Function& function = FunctionIn(capsule);
  return PyBool_FromLong(WithoutGil([&] { return function.Wait(seconds); }) ? 1 : 0);
}

ug_tune::Argument ArgumentFrom(const ug_tune::Parameter& parameter, PyObject* value) {
  if (parameter.scalar) {
    if (parameter.dtype == "bool") return Checked(PyObject_IsTrue(value));
    const ug_tune::Argument number =
        PyIndex_Check(value) != 0 && parameter.dtype.find('f') == std::string::npos
            ? ug_tune::Argument(PyLong_AsLongLong(value))
            : ug_tune::Argument(PyFloat_AsDouble(value));
    if (PyErr_Occurred() == nullptr) return number;
    PyErr_Format(PyExc_TypeError, "`%s` needs a number that fits %s", parameter.name.c_str(),
                 parameter.dtype.c_str());
    throw PythonError();
  }
  if (PyLong_Check(value)) return Checked(PyLong_AsVoidPtr(value));
  Py_buffer view;
  if (PyObject_GetBuffer(value, &view,
                         PyBUF_C_CONTIGUOUS | (parameter.output ? PyBUF_WRITABLE : 0)) != 0) {
    PyErr_Clear();
    throw std::invalid_argument(
        "`" + parameter.name + "` must be C-contiguous" +
        (parameter.output ? " and writable" : ": use np.ascontiguousarray"));
  }
  // The caller's reference keeps an array's memory in place.
  const void* address = view.buf;
  PyBuffer_Release(&view);
  return address;
}

PyObject* Launch(PyObject* arguments) {
  PyObject* capsule = nullptr;
  PyObject* values = nullptr;
  ug_tune::LaunchOptions options;
  static_assert(sizeof(void*) == sizeof(unsigned long long));
  Checked(PyArg_ParseTuple(arguments, "OO!|KiKK", &capsule, &PyList_Type, &values, &options.stream,
                           &options.gpu, &options.workspace, &options.workspace_bytes));
  const Function& function = FunctionIn(capsule);
  const std::vector<ug_tune::Parameter>& parameters = function.info().parameters;
  std::vector<ug_tune::Argument> given(parameters.size());
  for (size_t i = 0; i < given.size(); ++i)
    given[i] =
        ArgumentFrom(parameters[i], Checked(PyList_GetItem(values, static_cast<Py_ssize_t>(i))));
  WithoutGil([&] { function.Launch(given.data(), given.size(), options); });
  return Py_NewRef(Py_None);
}

PyMethodDef methods[] = {{"load", WithPythonErrors<Load>, METH_VARARGS, nullptr},
                         {"describe", WithPythonErrors<Describe>, METH_O, nullptr},
                         {"wait", WithPythonErrors<Wait>, METH_VARARGS, nullptr},
                         {"launch", WithPythonErrors<Launch>, METH_VARARGS, nullptr},
                         {}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native", nullptr, 0, methods};

}  // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier): Python chooses the name.
PyMODINIT_FUNC PyInit__native() {
  PyObject* module = PyModule_Create(&definition);
  if (module != nullptr) PyModule_AddStringConstant(module, "version", UG_TUNE_VERSION);
  return module;
}
