// The native launcher. It runs fast paths, and is the same for every kernel.
//
// A fast path is one Python expression, which the runtime generates from a launch's plan or an op's.
// lux_runtime/backends/cuda/native/assembler.py turns that into the instructions of plan.h.
// So no rule is stated here.
// An instruction gives just what Python would. It has a short cut for the usual case, and otherwise calls Python.
//
// Until ACCEPT, a condition that fails or an exception declines the call, which then goes to the fallback.
#include "plan.h"

// The state of one call.
typedef struct {
  Value *registers;
  PyObject **kept;  // The references that it must release. An instruction adds one at most, and runs once at most.
  size_t kept_count;
  char *block;
  bool is_accepted;
  Value capsule;  // The last that READ_TENSOR has opened. It holds `api`.
  const DLPackExchangeAPI *api;
} Frame;

// The value of a new reference, or of NULL.
static Value keep(Frame *frame, PyObject *reference) {
  if (reference) frame->kept[frame->kept_count++] = reference;
  return from_object(reference);
}

// What only Python can do

static Value call(Frame *frame, const uint32_t *operands, uint32_t count) {
  PyObject *objects[1 + MAX_CALL_ARGUMENTS];  // The function, and its arguments.
  uint32_t made = 0;
  while (made < count && (objects[made] = to_object(frame->registers[operands[made]]))) made++;
  PyObject *result = made == count ? PyObject_Vectorcall(objects[0], objects + 1, count - 1, NULL) : NULL;
  while (made) Py_XDECREF(objects[--made]);
  return keep(frame, result);
}

static Value look_up(Frame *frame, PyObject *(*get)(PyObject *, PyObject *), Value holder, Value key) {
  PyObject *holder_object = to_object(holder), *key_object = to_object(key);
  PyObject *result = holder_object && key_object ? get(holder_object, key_object) : NULL;
  Py_XDECREF(holder_object);
  Py_XDECREF(key_object);
  return keep(frame, result);
}

static Value item_of(Frame *frame, Value holder, Value key) {
  if (class_of(holder) == &PyTuple_Type && is_integer(key) && key >= 0) {
    return from_object(PyTuple_GetItem(object_of(holder), number_of(key)));  // The tuple keeps it.
  }
  return look_up(frame, PyObject_GetItem, holder, key);
}

static Value length_of(Value value) {
  Py_ssize_t length = is_integer(value) ? -1 : PyObject_Size(object_of(value));
  return length < 0 ? FAILED : integer(length);
}

static Value make_tuple(Frame *frame, const uint32_t *operands, uint32_t count) {
  PyObject *tuple = PyTuple_New(count);
  for (uint32_t index = 0; tuple && index < count; index++) {
    PyObject *item = to_object(frame->registers[operands[index]]);
    if (!item || PyTuple_SetItem(tuple, index, item)) {
      Py_XDECREF(tuple);
      return FAILED;
    }
  }
  return keep(frame, tuple);
}

// Short cuts

// It fails, with no exception, where Python must work it out. No sum of two 63-bit numbers can overflow.
static inline Value calculate(uint32_t opcode, int64_t left, int64_t right) {
  int64_t product;
  switch (opcode) {
    case NEGATE: return integer(-left);
    case ADD: return integer(left + right);
    case SUBTRACT: return integer(left - right);
    case MULTIPLY: return __builtin_mul_overflow(left, right, &product) ? FAILED : integer(product);
    // C rounds a quotient towards zero, and Python rounds it down.
    case FLOOR_DIVIDE: return right <= 0 ? FAILED : integer(left / right - (left % right < 0));
    case MODULO: return right <= 0 ? FAILED : integer(left % right + (left % right < 0 ? right : 0));
    case BIT_AND: return integer(left & right);
    case BIT_OR: return integer(left | right);
    case MIN: return integer(left < right ? left : right);
    case MAX: return integer(left > right ? left : right);
    case EQUAL: return boolean(left == right);
    case NOT_EQUAL: return boolean(left != right);
    case LESS: return boolean(left < right);
    case AT_MOST: return boolean(left <= right);
    case GREATER: return boolean(left > right);
    case AT_LEAST: return boolean(left >= right);
    default: return FAILED;
  }
}

static inline Value operate(Frame *frame, uint32_t opcode, const uint32_t *operands, uint32_t count) {
  Value left = frame->registers[operands[1]], right = frame->registers[operands[count - 1]];
  Value result = is_integer(left | right) ? calculate(opcode, number_of(left), number_of(right)) : FAILED;
  return result == FAILED ? call(frame, operands, count) : result;
}

// False, with no exception, where Python must pack it. Both processors are little-endian.
static bool write_number(uint32_t opcode, char *place, Value value, int64_t size) {
  if (opcode == WRITE_FLOAT && class_of(value) == &PyFloat_Type) {
    double wide = PyFloat_AsDouble(object_of(value));
    if (size == sizeof(double)) return __builtin_memcpy(place, &wide, sizeof wide);
    if (size != sizeof(float) || !(__builtin_fabs(wide) <= __FLT_MAX__)) return false;
    float narrow = (float)wide;
    return __builtin_memcpy(place, &narrow, sizeof narrow);
  }
  if (opcode != WRITE_SIGNED && opcode != WRITE_UNSIGNED) return false;
  if (size == 1 && (value == boolean(true) || value == boolean(false))) {
    *place = value == boolean(true);
    return true;
  }
  int64_t number = number_of(value);
  bool is_signed = opcode == WRITE_SIGNED;
  if (!is_integer(value) || (!is_signed && number < 0)) return false;
  if (size == 8) return __builtin_memcpy(place, &number, 8);
  bool fits_32_bits = number == (is_signed ? (int64_t)(int32_t)number : (int64_t)(uint32_t)number);
  return size == 4 && fits_32_bits && __builtin_memcpy(place, &number, 4);
}

static bool write_value(Frame *frame, uint32_t opcode, char *place, const uint32_t *operands) {
  int64_t size = number_of(frame->registers[operands[2]]);
  if (write_number(opcode, place, frame->registers[operands[1]], size)) return true;
  Value packed = call(frame, operands, 2);
  char *bytes;
  Py_ssize_t length;
  if (packed == FAILED || is_integer(packed)) return false;
  if (PyBytes_AsStringAndSize(object_of(packed), &bytes, &length)) return false;
  return length == size && __builtin_memcpy(place, bytes, (size_t)size);
}

static const DLPackExchangeAPI *exchange_api_in(Value capsule) {
  if (is_integer(capsule)) return NULL;
  const DLPackExchangeAPI *api = PyCapsule_GetPointer(object_of(capsule), "dlpack_exchange_api");
  return api && api->major_version == 1 && api->dltensor_from_py_object_no_sync ? api : NULL;
}

static bool read_tensor(Frame *frame, Value *fields, Value capsule, Value array) {
  if (capsule != frame->capsule) {
    frame->capsule = capsule;
    frame->api = exchange_api_in(capsule);
  }
  const DLPackExchangeAPI *api = frame->api;
  if (!api || is_integer(array)) return false;
  DLTensor tensor;
  if (api->dltensor_from_py_object_no_sync(object_of(array), &tensor) || (tensor.rank && !tensor.strides)) return false;

  int64_t count = 1, nbytes;
  bool is_contiguous = true;
  for (int32_t axis = tensor.rank - 1; axis >= 0; axis--) {
    int64_t length = tensor.shape[axis], stride = tensor.strides[axis];
    is_contiguous &= length == 1 || stride == count;
    if (__builtin_mul_overflow(count, length, &count)) return false;
    if (axis >= MAX_AXES) continue;
    fields[LENGTHS + axis] = integer(length);
    fields[STRIDES + axis] = integer(stride);
    if (fields[LENGTHS + axis] == FAILED || fields[STRIDES + axis] == FAILED) return false;
  }
  int64_t itemsize = (tensor.dtype_bits * tensor.dtype_lanes + 7) / 8;
  if (__builtin_mul_overflow(count, itemsize, &nbytes)) return false;
  fields[ADDRESS] = integer((int64_t)((uintptr_t)tensor.data + tensor.byte_offset));
  fields[DEVICE] = integer(tensor.device_id);
  fields[NBYTES] = integer(nbytes);
  fields[IS_CONTIGUOUS] = boolean(is_contiguous || !count);
  fields[RANK] = integer(tensor.rank);
  return fields[ADDRESS] != FAILED && fields[NBYTES] != FAILED;
}

// Running a plan

static int launch(const Plan *plan, const Kernel *kernel, char *block) {
  const uint32_t *offsets = plan->parameter_offsets + kernel->first_parameter;
  void *parameters[kernel->parameter_count + 1];
  for (size_t index = 0; index < kernel->parameter_count; index++) parameters[index] = block + offsets[index];
  CUlaunchConfig config = {.attributes = plan->attributes + kernel->attributes_at,
                           .attribute_count = kernel->attribute_bytes / CU_LAUNCH_ATTRIBUTE_BYTES};
  __builtin_memcpy(&config, block + kernel->config_at, CONFIG_HEAD_BYTES);

  void *thread = PyEval_SaveThread();  // The driver blocks while its queue is full.
  int status = kernel->cuLaunchKernelEx(&config, kernel->function, parameters, NULL);
  PyEval_RestoreThread(thread);
  return status;
}

#define OPERAND(index) registers[operands[index]]
#define OPERATOR(opcode) \
  case opcode: result = operate(frame, opcode, operands, step->operand_count); break

// The call's result. NULL if an instruction or a condition has failed, which need not have raised an exception.
static PyObject *execute(const Plan *plan, Frame *frame) {
  Value *registers = frame->registers;
  for (const Instruction *next = plan->instructions;;) {
    const Instruction *step = next++;
    const uint32_t *operands = plan->operands + step->first_operand;
    Value result;
    int truth;
    switch (step->opcode) {
      case JUMP_IF:
      case JUMP_UNLESS:
        if ((truth = truth_of(OPERAND(0))) < 0) return NULL;
        if (truth == (step->opcode == JUMP_IF)) next = plan->instructions + step->target;
        continue;
      case ACCEPT:
        frame->is_accepted = true;
        continue;
      case RETURN:
        return to_object(OPERAND(0));
      case READ_TENSOR:
        if (!read_tensor(frame, &registers[step->target], OPERAND(0), OPERAND(1))) return NULL;
        continue;
      case WRITE_BYTES:
      case WRITE_FLOAT:
      case WRITE_SIGNED:
      case WRITE_UNSIGNED:
        if (!write_value(frame, step->opcode, frame->block + step->target, operands)) return NULL;
        continue;
      case MOVE: result = OPERAND(0); break;
      case NOT: result = (truth = truth_of(OPERAND(0))) < 0 ? FAILED : boolean(!truth); break;
      case IS: result = boolean(OPERAND(0) == OPERAND(1)); break;
      case HAS_CLASS: result = boolean(object(class_of(OPERAND(0))) == OPERAND(1)); break;
      case LENGTH: result = length_of(OPERAND(0)); break;
      case ITEM: result = item_of(frame, OPERAND(0), OPERAND(1)); break;
      case ATTRIBUTE: result = look_up(frame, PyObject_GetAttr, OPERAND(0), OPERAND(1)); break;
      case TUPLE: result = make_tuple(frame, operands, step->operand_count); break;
      case CALL: result = call(frame, operands, step->operand_count); break;
      case LAUNCH: result = integer(launch(plan, &plan->kernels[number_of(OPERAND(0))], frame->block)); break;
      // Each has a case of its own, so that the compiler resolves the switch in `calculate`.
      OPERATOR(NEGATE); OPERATOR(ADD); OPERATOR(SUBTRACT); OPERATOR(MULTIPLY); OPERATOR(FLOOR_DIVIDE); OPERATOR(MODULO);
      OPERATOR(BIT_AND); OPERATOR(BIT_OR); OPERATOR(MIN); OPERATOR(MAX);
      OPERATOR(EQUAL); OPERATOR(NOT_EQUAL); OPERATOR(LESS); OPERATOR(AT_MOST); OPERATOR(GREATER); OPERATOR(AT_LEAST);
      default: __builtin_unreachable();  // The plan was checked.
    }
    if (result == FAILED) return NULL;
    if (step->condition != ANY && truth_of(result) != (step->condition == MUST_BE_TRUE)) return NULL;
    registers[step->target] = result;
  }
}

// The call's result, or NULL. With no exception, the call is declined.
// It is not inlined, so that its arrays have left the stack before a fallback runs.
__attribute__((noinline)) static PyObject *run(const Plan *plan, PyObject *args, PyObject *keywords) {
  Value registers[plan->register_count];
  Value *variables = registers + plan->constant_count;
  __builtin_memcpy(registers, plan->constants, plan->constant_count * sizeof(Value));
  __builtin_memset(variables, 0, (plan->register_count - plan->constant_count) * sizeof(Value));
  variables[0] = object(args);
  variables[1] = object(keywords ? keywords : &_Py_NoneStruct);
  uint64_t block[plan->block_bytes / sizeof(uint64_t) + 1];
  __builtin_memcpy(block, plan->first_block, plan->block_bytes);
  PyObject *kept[plan->instruction_count];

  Frame frame = {.registers = registers, .kept = kept, .block = (char *)block};
  PyObject *result = execute(plan, &frame);
  while (frame.kept_count) Py_XDECREF(kept[--frame.kept_count]);
  if (result) return result;
  if (frame.is_accepted) {
    return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_ValueError, "the plan is damaged: it failed after it accepted");
  }
  if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_Exception)) PyErr_Clear();
  return NULL;
}

// `self` is a tuple of the plan's capsule and all that it points into. So the garbage collector sees those.
static const Plan *plan_in(PyObject *self) { return PyCapsule_GetPointer(PyTuple_GetItem(self, 0), NULL); }

// A kernel's fast path, which is called as the kernel is.
static PyObject *run_launch(PyObject *self, PyObject *args, PyObject *keywords) {
  const Plan *plan = plan_in(self);
  PyObject *result = run(plan, args, keywords);
  return result || PyErr_Occurred() ? result : PyObject_Call(plan->fallback, args, keywords);
}

// An op's, which is given the tuple and the dict of a call.
static PyObject *run_op(PyObject *self, PyObject *const *given, Py_ssize_t count) {
  if (count != 2) return PyErr_Format(PyExc_TypeError, "an op's fast path takes a tuple and a dict");
  const Plan *plan = plan_in(self);
  PyObject *result = run(plan, given[0], given[1]);
  return result || PyErr_Occurred() ? result : PyObject_Vectorcall(plan->fallback, given, 2, NULL);
}

// The module

// The items in a bytes object, or NULL.
static const void *items_in(PyObject *bytes, size_t item_size, size_t *count) {
  char *data;
  Py_ssize_t size;
  if (PyBytes_AsStringAndSize(bytes, &data, &size)) return NULL;
  *count = (size_t)size / item_size;
  return (size_t)size % item_size ? NULL : data;
}

static void free_plan(PyObject *capsule) { PyMem_Free(PyCapsule_GetPointer(capsule, NULL)); }

static PyObject *make_function(PyObject *module, PyObject *args) {
  static PyMethodDef for_launch = {"launch", run_launch, METH_VARARGS | METH_KEYWORDS, NULL};
  static PyMethodDef for_op = {"launch", run_op, METH_FASTCALL, NULL};
  PyObject *instructions, *operands, *constants, *block, *offsets, *attributes, *kernels, *fallback;
  Py_ssize_t register_count;
  int is_op;
  if (!PyArg_ParseTuple(args, "SSOnSSSSOp", &instructions, &operands, &constants, &register_count, &block, &offsets,
                        &attributes, &kernels, &fallback, &is_op)) {
    return NULL;
  }
  if (constants->type != &PyTuple_Type) return PyErr_Format(PyExc_TypeError, "the constants must be a tuple");
  size_t constant_count = (size_t)PyObject_Size(constants);
  Plan *plan = PyMem_Calloc(1, sizeof(Plan) + constant_count * sizeof(Value));
  if (!plan) return PyErr_NoMemory();
  for (size_t index = 0; index < constant_count; index++) {
    plan->constants[index] = from_object(PyTuple_GetItem(constants, (Py_ssize_t)index));
  }
  plan->constant_count = constant_count;
  plan->register_count = (size_t)register_count;
  plan->fallback = fallback;
  plan->instructions = items_in(instructions, sizeof(Instruction), &plan->instruction_count);
  plan->operands = items_in(operands, sizeof(uint32_t), &plan->operand_count);
  plan->first_block = items_in(block, 1, &plan->block_bytes);
  plan->parameter_offsets = items_in(offsets, sizeof(uint32_t), &plan->parameter_count);
  plan->attributes = items_in(attributes, CU_LAUNCH_ATTRIBUTE_BYTES, &plan->attribute_count);
  plan->kernels = items_in(kernels, sizeof(Kernel), &plan->kernel_count);

  bool is_whole = plan->instructions && plan->operands && plan->parameter_offsets && plan->attributes && plan->kernels;
  const char *fault = is_whole ? fault_in_plan(plan) : "a part is cut short";
  PyObject *capsule = fault ? NULL : PyCapsule_New(plan, NULL, free_plan);
  if (!capsule) {
    PyMem_Free(plan);
    return fault ? PyErr_Format(PyExc_ValueError, "the plan is refused: %s", fault) : NULL;
  }
  PyObject *self = Py_BuildValue("NO", capsule, args);
  if (!self) return NULL;
  PyObject *function = PyCFunction_NewEx(is_op ? &for_op : &for_launch, self, NULL);
  Py_XDECREF(self);
  return function;
}

static PyMethodDef methods[] = {
    {"make_function", make_function, METH_VARARGS,
     "make_function(instructions, operands, constants, register_count, block, parameter_offsets, attributes, "
     "kernels, fallback, is_op)"},
    {NULL, NULL, 0, NULL},
};

// It has no state, so the launchers of several packages can share a process.
static PyModuleDef module = {.object = {.references = 1}, .name = "lux_launcher", .methods = methods};

__attribute__((visibility("default"))) PyObject *PyInit_lux_launcher(void) { return PyModuleDef_Init(&module); }
