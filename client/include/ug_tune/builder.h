// Writes a kernel in the notation from C++ expressions. The daemon checks it, as it does a file.
#pragma once

#include <array>
#include <charconv>
#include <string>
#include <vector>

#include "ug_tune/ug_tune.h"

namespace ug_tune {

// An expression, an axis, a scalar, or a buffer that is yet to be indexed.
class Value {
 public:
  explicit Value(std::string text) : text_(std::move(text)) {}
  template <typename Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
  Value(Number number) {
    if constexpr (std::is_same_v<Number, bool>) {
      text_ = number ? "true" : "false";
    } else {
      std::array<char, 32> digits{};
      text_.assign(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
      if (std::is_floating_point_v<Number> && text_.find_first_of(".en") == std::string::npos)
        text_ += ".0";
    }
  }

  const std::string& text() const { return text_; }
  static std::string List(const std::vector<Value>& values) {
    std::string list;
    for (const Value& value : values) list += (list.empty() ? "" : ", ") + value.text_;
    return list;
  }

  template <typename... Indices>
  Value operator()(const Indices&... indices) const {
    return Value(text_ + "[" + List({Value(indices)...}) + "]");
  }
  Value operator-() const { return Value("(-" + text_ + ")"); }
  Value operator!() const { return Value("(!" + text_ + ")"); }

#define UG_TUNE_OPERATOR(symbol)                                   \
  friend Value operator symbol(const Value& a, const Value& b) {   \
    return Value("(" + a.text_ + " " #symbol " " + b.text_ + ")"); \
  }
  // clang-format off
  UG_TUNE_OPERATOR(+) UG_TUNE_OPERATOR(-) UG_TUNE_OPERATOR(*) UG_TUNE_OPERATOR(/)
  UG_TUNE_OPERATOR(%) UG_TUNE_OPERATOR(&) UG_TUNE_OPERATOR(|) UG_TUNE_OPERATOR(^)
  UG_TUNE_OPERATOR(==) UG_TUNE_OPERATOR(!=) UG_TUNE_OPERATOR(<) UG_TUNE_OPERATOR(<=)
  UG_TUNE_OPERATOR(>) UG_TUNE_OPERATOR(>=) UG_TUNE_OPERATOR(<<) UG_TUNE_OPERATOR(>>)
  // clang-format on
#undef UG_TUNE_OPERATOR

                 private : std::string text_;
};

// Any function or cast of the notation, as in Call("exp", {x}) or Call("select", {a, b, c}).
inline Value Call(const std::string& function, const std::vector<Value>& arguments) {
  return Value(function + "(" + Value::List(arguments) + ")");
}

// `how` is any reduction or scan of the notation, such as "sum", "argmax" or "cumsum".
inline Value Reduce(const std::string& how, const std::vector<Value>& axes, const Value& term) {
  return Value(how + "[" + Value::List(axes) + "](" + term.text() + ")");
}

class Builder {
 public:
  explicit Builder(std::string name) : name_(std::move(name)) {}

  // Known only at run time. It must be a whole dimension of some input.
  Value Size(const std::string& name, int64_t typical, Range range) {
    sizes_ += "size " + name + " = " + std::to_string(typical) + " in " +
              std::to_string(range.begin) + ".." + std::to_string(range.end) + "\n";
    return Value(name);
  }

  // The arguments are the inputs, and then the outputs. A name that is both is updated in place.
  Value Scalar(const std::string& name, const std::string& dtype) {
    return Add(inputs_, name, dtype);
  }
  // A shape is a list of numbers and sizes in braces, or a vector of numbers.
  Value Input(const std::string& name, const std::string& dtype,
              std::initializer_list<Value> shape) {
    return Add(inputs_, name, Shaped(dtype, shape));
  }
  Value Input(const std::string& name, const std::string& dtype,
              const std::vector<int64_t>& shape) {
    return Add(inputs_, name, Shaped(dtype, {shape.begin(), shape.end()}));
  }
  Value Output(const std::string& name, const std::string& dtype,
               std::initializer_list<Value> shape) {
    return Add(outputs_, name, Shaped(dtype, shape));
  }
  Value Output(const std::string& name, const std::string& dtype,
               const std::vector<int64_t>& shape) {
    return Add(outputs_, name, Shaped(dtype, {shape.begin(), shape.end()}));
  }
  Value Axis(const std::string& name, const Value& extent) {
    body_ += "  axis " + name + ": " + extent.text() + "\n";
    return Value(name);
  }
  // Defines a temporary, and gives it for indexing.
  Value Let(const std::string& name, const std::vector<Value>& axes, const Value& value) {
    Store(Value(name + "[" + Value::List(axes) + "]"), value);
    return Value(name);
  }
  void Store(const Value& element, const Value& value) {
    body_ += "  " + element.text() + " = " + value.text() + "\n";
  }
  // The notation's `+=`.
  void AddTo(const Value& element, const Value& term) {
    body_ += "  " + element.text() + " += " + term.text() + "\n";
  }

  Kernel Build() const {
    return Kernel::FromText(sizes_ + "kernel " + name_ + "(" + Value::List(inputs_) + ") -> (" +
                            Value::List(outputs_) + ") {\n" + body_ + "}\n");
  }

 private:
  static std::string Shaped(const std::string& dtype, const std::vector<Value>& shape) {
    return dtype + "[" + Value::List(shape) + "]";
  }
  static Value Add(std::vector<Value>& list, const std::string& name, const std::string& type) {
    list.emplace_back(name + ": " + type);
    return Value(name);
  }

  std::string name_;
  std::string sizes_;
  std::vector<Value> inputs_;
  std::vector<Value> outputs_;
  std::string body_;
};

}  // namespace ug_tune
