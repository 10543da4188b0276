// ug_tune._native: the C++ library, for any Python from 3.11. _native.pyi has the signatures.
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include <algorithm>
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

std::vector<int64_t> IntegersIn(PyObject* tuple) {
  std::vector<int64_t> integers(Checked(PyTuple_Size(tuple)));
  for (size_t i = 0; i < integers.size(); ++i)
    integers[i] = Checked(PyLong_AsLongLong(PyTuple_GetItem(tuple, static_cast<Py_ssize_t>(i))));
  return integers;
}

// `make` gives a new reference for each item.
template <typename Item, typename Make>
PyObject* TupleOf(const std::vector<Item>& items, const Make& make) {
  Owned tuple = Own(PyTuple_New(std::ssize(items)));
  for (Py_ssize_t i = 0; i < std::ssize(items); ++i)
    PyTuple_SetItem(tuple.get(), i, Checked(make(items[i])));
  return tuple.release();
}

// Calls `take` with each key and value.
template <typename Take>
void ForEachIn(PyObject* dictionary, const Take& take) {
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t at = 0; PyDict_Next(dictionary, &at, &key, &value) != 0;)
    take(std::string(Checked(PyUnicode_AsUTF8AndSize(key, nullptr))), value);
}

std::map<std::string, std::string> TextsByName(PyObject* dictionary) {
  std::map<std::string, std::string> texts;
  ForEachIn(dictionary, [&](const std::string& name, PyObject* text) {
    texts[name] = Checked(PyUnicode_AsUTF8AndSize(text, nullptr));
  });
  return texts;
}

ug_tune::Watcher WatcherFor(PyObject* callback) {
  return [callback](const ug_tune::Progress& progress) {
    const PyGILState_STATE state = PyGILState_Ensure();
    // Being Python code, the callback is also where Ctrl-C is raised.
    PyObject* result =
        PyObject_CallFunction(callback, "sdddIsII", progress.phase.c_str(), progress.elapsed_s,
                              progress.best_us, progress.default_us, progress.measured,
                              progress.part.c_str(), progress.parts_done, progress.parts);
    Py_DecRef(result);
    PyGILState_Release(state);
    if (result == nullptr) throw PythonError();
  };
}

PyObject* CapsuleOf(const Function& function) {
  return PyCapsule_New(new Function(function), nullptr, [](PyObject* capsule) {
    delete static_cast<Function*>(PyCapsule_GetPointer(capsule, nullptr));
  });
}

ug_tune::Kernel KernelIn(PyObject* tuple) {
  int from_file = 0;
  const char* source = nullptr;
  const char* name = nullptr;
  PyObject* sizes = nullptr;
  PyObject* strides = nullptr;
  PyObject* definitions = nullptr;
  ug_tune::Kernel kernel;
  Checked(PyArg_ParseTuple(tuple, "psO!O!O!sII", &from_file, &source, &PyDict_Type, &sizes,
                           &PyDict_Type, &strides, &PyDict_Type, &definitions, &name, &kernel.grid,
                           &kernel.block));
  if (from_file != 0) kernel.form = ug_tune::Kernel::Form::kFile;
  kernel.source = source;
  kernel.name = name;
  ForEachIn(sizes, [&](const std::string& size, PyObject* value) {
    if (PyTuple_Check(value)) {
      const std::vector<int64_t> ends = IntegersIn(value);
      kernel.ranges[size] = {ends.at(0), ends.at(1)};
    } else {
      kernel.sizes[size] = Checked(PyLong_AsLongLong(value));
    }
  });
  kernel.strides = TextsByName(strides);
  return kernel.Defining(TextsByName(definitions));
}

PyObject* Load(PyObject* arguments) {
  const char* how = nullptr;
  const char* server = nullptr;
  const char* device = nullptr;
  int force = 0;
  int tf32 = 0;
  int deterministic = 0;
  PyObject* source = nullptr;
  PyObject* samples = nullptr;
  PyObject* callback = nullptr;
  ug_tune::Options options;
  Checked(PyArg_ParseTuple(arguments, "ssO(sdIKppIIpO!)O", &how, &server, &source, &device,
                           &options.budget_s, &options.trials, &options.seed, &force, &tf32,
                           &options.threads, &options.alignment, &deterministic, &PyDict_Type,
                           &samples, &callback));
  const ug_tune::Kernel kernel = KernelIn(source);
  options.device = device;
  options.force = force != 0;
  options.tf32 = tf32 != 0;
  options.deterministic = deterministic != 0;
  ForEachIn(samples, [&](const std::string& input, PyObject* sample) {
    const char* dtype = nullptr;
    PyObject* shape = nullptr;
    PyObject* data = nullptr;
    Checked(PyArg_ParseTuple(sample, "sOS", &dtype, &shape, &data));
    options.samples[input] = {dtype, IntegersIn(shape), PyBytes_AsString(data)};
  });
  const std::optional<Function> function = WithoutGil([&]() -> std::optional<Function> {
    const ug_tune::Client client({server});
    if (std::string_view(how) == "lookup") return client.Lookup(kernel, options);
    if (std::string_view(how) == "start") return client.Start(kernel, options);
    if (std::string_view(how) == "default") return client.Compile(kernel, options);
    if (std::string_view(how) == "best")
      return client.Compile(kernel, options, ug_tune::Schedule::kBest);
    return client.Tune(kernel, options, WatcherFor(callback));
  });
  return function ? CapsuleOf(*function) : Py_NewRef(Py_None);
}

PyObject* Source(PyObject* capsule) {
  const ug_tune::Source source = FunctionIn(capsule).source();
  const ug_tune::Options& options = source.options;
  return Py_BuildValue("{s:s,s:s,s:N,s:I,s:I,s:N}", "server", source.server.address.c_str(),
                       "device", options.device.c_str(), "tf32",
                       PyBool_FromLong(options.tf32 ? 1 : 0), "threads", options.threads, "align",
                       options.alignment, "deterministic",
                       PyBool_FromLong(options.deterministic ? 1 : 0));
}

std::vector<std::string> TextsIn(PyObject* tuple) {
  std::vector<std::string> texts(Checked(PyTuple_Size(tuple)));
  for (Py_ssize_t i = 0; i < std::ssize(texts); ++i)
    texts[i] = Checked(PyUnicode_AsUTF8AndSize(PyTuple_GetItem(tuple, i), nullptr));
  return texts;
}

PyObject* Differentiate(PyObject* arguments) {
  const char* server = nullptr;
  PyObject* source = nullptr;
  PyObject* wanted = nullptr;
  PyObject* given = nullptr;
  int save = 0;
  Checked(PyArg_ParseTuple(arguments, "sOOOp", &server, &source, &wanted, &given, &save));
  const ug_tune::Kernel kernel =
      PyTuple_Check(source) ? KernelIn(source) : FunctionIn(source).source().kernel;
  const ug_tune::GradientOptions options = {TextsIn(wanted), TextsIn(given), save != 0};
  const ug_tune::Gradient gradient =
      WithoutGil([&] { return ug_tune::Client({server}).Differentiate(kernel, options); });
  const auto text = [](const std::string& value) { return PyUnicode_FromString(value.c_str()); };
  const auto pair = [](const auto& names) {
    return Py_BuildValue("ss", names.first.c_str(), names.second.c_str());
  };
  return Py_BuildValue("ssNN", gradient.backward.source.c_str(),
                       gradient.forward ? gradient.forward->source.c_str() : "",
                       TupleOf(gradient.saved, text),
                       TupleOf(std::vector(gradient.names.begin(), gradient.names.end()), pair));
}

PyObject* Save(PyObject* arguments) {
  PyObject* capsule = nullptr;
  const char* path = nullptr;
  Checked(PyArg_ParseTuple(arguments, "Oy", &capsule, &path));
  const Function& function = FunctionIn(capsule);
  WithoutGil([&] { function.Save(path); });
  return Py_NewRef(Py_None);
}

PyObject* LoadSaved(PyObject* arguments) {
  const char* path = nullptr;
  const char* server = nullptr;
  Checked(PyArg_ParseTuple(arguments, "ys", &path, &server));
  return CapsuleOf(WithoutGil([&] { return Function::Load(path, {server}); }));
}

PyObject* Serialize(PyObject* capsule) {
  const Function& function = FunctionIn(capsule);
  const std::string bytes = WithoutGil([&] { return function.Serialize(); });
  return PyBytes_FromStringAndSize(bytes.data(), std::ssize(bytes));
}

PyObject* Deserialize(PyObject* bytes) {
  char* data = nullptr;
  Py_ssize_t size = 0;
  Checked(PyBytes_AsStringAndSize(bytes, &data, &size));
  return CapsuleOf(
      WithoutGil([&] { return Function::Deserialize({data, static_cast<size_t>(size)}); }));
}

PyObject* Fingerprint(PyObject* capsule) {
  return PyUnicode_FromString(FunctionIn(capsule).Fingerprint().c_str());
}

PyObject* Describe(PyObject* capsule) {
  const ug_tune::Info& info = FunctionIn(capsule).info();
  const auto flag = [](bool value) { return value ? Py_True : Py_False; };
  const auto text = [](const std::string& value) { return PyUnicode_FromString(value.c_str()); };
  const auto parameter = [&](const ug_tune::Parameter& p) {
    return Py_BuildValue("ssNOOOONNO", p.name.c_str(), p.dtype.c_str(),
                         TupleOf(p.shape, PyLong_FromLongLong), flag(p.scalar), flag(p.input),
                         flag(p.output), flag(p.partly_written), TupleOf(p.lengths, text),
                         TupleOf(p.strides, text), flag(p.constant));
  };
  const auto size = [](const ug_tune::Size& s) {
    return Py_BuildValue("sLLLKK", s.name.c_str(), s.range.begin, s.range.end, s.typical,
                         s.parameter, s.dimension);
  };
  const auto part = [&](const ug_tune::Part& p) {
    return Py_BuildValue("ssIOdd", p.name.c_str(), p.key.c_str(), p.count, flag(p.tuned), p.time_us,
                         p.default_time_us);
  };
  return Py_BuildValue("NNN(sOOIKsOOssddO)", TupleOf(info.parameters, parameter),
                       TupleOf(info.sizes, size), TupleOf(info.parts, part), info.name.c_str(),
                       flag(info.open_ended), flag(info.on_gpu), info.alignment,
                       info.workspace_bytes, info.schedule.c_str(), flag(info.tuned),
                       flag(info.cached), info.key.c_str(), info.device.c_str(), info.time_us,
                       info.default_time_us, flag(info.noisy));
}

PyObject* AtSizes(PyObject* arguments) {
  PyObject* capsule = nullptr;
  PyObject* values = nullptr;
  Checked(PyArg_ParseTuple(arguments, "OO", &capsule, &values));
  const Function& function = FunctionIn(capsule);
  const std::vector<int64_t> sizes = IntegersIn(values);
  const uint64_t workspace_bytes = function.WorkspaceBytesAt(sizes);
  std::vector<std::vector<int64_t>> shapes(function.info().parameters.size());
  for (size_t i = 0; i < shapes.size(); ++i) shapes[i] = function.ShapeAt(i, sizes);
  const auto tuple = [](const std::vector<int64_t>& shape) {
    return TupleOf(shape, PyLong_FromLongLong);
  };
  return Py_BuildValue("NK", TupleOf(shapes, tuple), workspace_bytes);
}

PyObject* Wait(PyObject* arguments) {
  PyObject* capsule = nullptr;
  double seconds = 0;
  Checked(PyArg_ParseTuple(arguments, "Od", &capsule, &seconds));
  const Function& function = FunctionIn(capsule);
  return PyBool_FromLong(WithoutGil([&] { return function.Wait(seconds); }) ? 1 : 0);
}

ug_tune::Argument ArrayFrom(const ug_tune::Parameter& parameter, bool needs_shape,
                            PyObject* array) {
  Py_buffer view;
  if (PyObject_GetBuffer(array, &view, PyBUF_STRIDES | (parameter.output ? PyBUF_WRITABLE : 0)) !=
      0) {
    PyErr_Clear();
    throw std::invalid_argument("`" + parameter.name + "` must be writable");
  }
  // The caller's reference keeps an array's memory in place.
  const std::unique_ptr<Py_buffer, decltype(&PyBuffer_Release)> release(&view, PyBuffer_Release);
  ug_tune::Argument argument = view.buf;
  const bool dense = PyBuffer_IsContiguous(&view, 'C') != 0;
  if (needs_shape || !dense) argument.shape.assign(view.shape, view.shape + view.ndim);
  if (!dense) argument.strides.resize(view.ndim);
  for (int dim = 0; !dense && dim < view.ndim; ++dim) {
    if (view.shape[dim] > 1 && view.strides[dim] % view.itemsize != 0)
      throw std::invalid_argument("`" + parameter.name +
                                  "` has a stride of no whole number of elements: " +
                                  (parameter.output ? "give another array" : "copy it"));
    argument.strides[dim] = view.strides[dim] / view.itemsize;
  }
  return argument;
}

// A tensor comes as its address, or as that with its shape and strides.
ug_tune::Argument ArgumentFrom(const ug_tune::Parameter& parameter, bool needs_shape,
                               PyObject* value) {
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
  if (!PyTuple_CheckExact(value)) return ArrayFrom(parameter, needs_shape, value);
  const auto item = [&](int i) { return Checked(PyTuple_GetItem(value, i)); };
  return {Checked(PyLong_AsVoidPtr(item(0))), IntegersIn(item(1)), IntegersIn(item(2))};
}

std::vector<ug_tune::Argument> ArgumentsFrom(const ug_tune::Info& info, PyObject* values) {
  std::vector<ug_tune::Argument> given;
  given.reserve(info.parameters.size());
  for (size_t i = 0; i < info.parameters.size(); ++i) {
    // A bare address is dense, but only a shape shows that strides come to the same.
    const bool needs_shape = !info.parameters[i].strides.empty() ||
                             std::ranges::count(info.sizes, i, &ug_tune::Size::parameter) > 0;
    given.push_back(ArgumentFrom(info.parameters[i], needs_shape,
                                 Checked(PyList_GetItem(values, static_cast<Py_ssize_t>(i)))));
  }
  return given;
}

PyObject* Launch(PyObject* arguments) {
  PyObject* capsule = nullptr;
  PyObject* values = nullptr;
  ug_tune::LaunchOptions options;
  static_assert(sizeof(void*) == sizeof(unsigned long long));
  Checked(PyArg_ParseTuple(arguments, "OO!|KiKK", &capsule, &PyList_Type, &values, &options.stream,
                           &options.gpu, &options.workspace, &options.workspace_bytes));
  const Function& function = FunctionIn(capsule);
  const std::vector<ug_tune::Argument> given = ArgumentsFrom(function.info(), values);
  WithoutGil([&] { function.Launch(given.data(), given.size(), options); });
  return Py_NewRef(Py_None);
}

PyObject* TimeSteps(PyObject* arguments) {
  PyObject* capsule = nullptr;
  PyObject* values = nullptr;
  Checked(PyArg_ParseTuple(arguments, "OO!", &capsule, &PyList_Type, &values));
  const Function& function = FunctionIn(capsule);
  const std::vector<ug_tune::Argument> given = ArgumentsFrom(function.info(), values);
  return TupleOf(WithoutGil([&] { return function.TimeSteps(given.data(), given.size()); }),
                 [](const ug_tune::StepTime& step) {
                   return Py_BuildValue("sid", step.name.c_str(), step.part, step.time_us);
                 });
}

PyObject* Bind(PyObject* arguments) {
  PyObject* capsule = nullptr;
  PyObject* values = nullptr;
  Checked(PyArg_ParseTuple(arguments, "OO!", &capsule, &PyList_Type, &values));
  const Function& function = FunctionIn(capsule);
  std::map<std::string, ug_tune::Argument> given;
  Py_ssize_t position = 0;
  for (const ug_tune::Parameter& parameter : function.info().parameters) {
    PyObject* value = Checked(PyList_GetItem(values, position++));
    if (value != Py_None) given[parameter.name] = ArgumentFrom(parameter, true, value);
  }
  return CapsuleOf(function.Bind(given));
}

PyMethodDef methods[] = {{"load", WithPythonErrors<Load>, METH_VARARGS, nullptr},
                         {"save", WithPythonErrors<Save>, METH_VARARGS, nullptr},
                         {"load_saved", WithPythonErrors<LoadSaved>, METH_VARARGS, nullptr},
                         {"serialize", WithPythonErrors<Serialize>, METH_O, nullptr},
                         {"deserialize", WithPythonErrors<Deserialize>, METH_O, nullptr},
                         {"fingerprint", WithPythonErrors<Fingerprint>, METH_O, nullptr},
                         {"source", WithPythonErrors<Source>, METH_O, nullptr},
                         {"differentiate", WithPythonErrors<Differentiate>, METH_VARARGS, nullptr},
                         {"describe", WithPythonErrors<Describe>, METH_O, nullptr},
                         {"at_sizes", WithPythonErrors<AtSizes>, METH_VARARGS, nullptr},
                         {"wait", WithPythonErrors<Wait>, METH_VARARGS, nullptr},
                         {"launch", WithPythonErrors<Launch>, METH_VARARGS, nullptr},
                         {"time_steps", WithPythonErrors<TimeSteps>, METH_VARARGS, nullptr},
                         {"bind", WithPythonErrors<Bind>, METH_VARARGS, nullptr},
                         {}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native", nullptr, 0, methods};

}  // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier): Python chooses the name.
PyMODINIT_FUNC PyInit__native() {
  PyObject* module = PyModule_Create(&definition);
  if (module != nullptr) PyModule_AddStringConstant(module, "version", UG_TUNE_VERSION);
  return module;
}
