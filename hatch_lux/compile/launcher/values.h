// What a register holds: a Python value, in one word.
#pragma once
#include "foreign.h"

// An even value is an integer of 63 bits, doubled. An odd one is the address of an object, plus 1.
// It holds no reference. An object is kept by the plan, by the caller, or by the frame until the call ends.
typedef int64_t Value;

static const Value FAILED = 1;  // A null pointer.

static bool is_integer(Value value) { return !(value & 1); }

static int64_t number_of(Value value) { return value >> 1; }

static PyObject *object_of(Value value) { return (PyObject *)(value - 1); }

static Value integer(int64_t number) {
  Value value;
  return __builtin_add_overflow(number, number, &value) ? FAILED : value;
}

static Value object(PyObject *address) { return (Value)address + 1; }

static Value boolean(bool truth) { return object(truth ? &_Py_TrueStruct : &_Py_FalseStruct); }

static Value from_object(PyObject *address) {
  if (!address || address->type != &PyLong_Type) return object(address);
  int overflow;
  Value value = integer(PyLong_AsLongLongAndOverflow(address, &overflow));
  return overflow || value == FAILED ? object(address) : value;
}

// A new reference, or NULL.
static PyObject *to_object(Value value) {
  return is_integer(value) ? PyLong_FromLongLong(number_of(value)) : Py_NewRef(object_of(value));
}

static PyObject *class_of(Value value) { return is_integer(value) ? &PyLong_Type : object_of(value)->type; }

// 1, 0, or -1 for an exception.
static int truth_of(Value value) {
  if (value == boolean(true)) return 1;
  if (value == boolean(false)) return 0;
  return is_integer(value) ? value != 0 : PyObject_IsTrue(object_of(value));
}
