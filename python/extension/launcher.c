// Launcher: remembers what a planner made of each combination of arguments, and runs it.
//
// The key holds the host's states, each tensor's dtype, device, shape and strides, whether it is
// tracked and what may forbid writing to it, and each None, integer and sequence of integers. Of a
// float or bytes it holds the kind.
#include "extension.h"

enum { KEY_WORDS = 1024, MAX_REMEMBERED = 512, ONE_THREAD_ELEMENTS = 4096 };

typedef enum { NOTHING, FLOAT, BYTES, INTEGER, INTEGERS, TENSOR } kind;

// A tensor's words in the key. Its shape and strides follow them.
enum { DTYPE, DEVICE_TYPE, DEVICE_INDEX, RANK, TRACKED, HAZARDS, TENSOR_WORDS };

typedef struct {
  PyObject_HEAD nf_py_host *host;
  PyObject *planner;
  PyObject *remembered;              // a dict by key
  PyObject *last_key, *last_outcome; // which saves hashing
  bool ignores_casting;
  int destinations; // how many of the last arguments are tensors to write to, or None
} launcher;

typedef struct {
  nf_py_arguments arguments;
  PyObject *owners[NF_PY_MAX_ARGUMENTS];
  int owner_count;
  int starts[NF_PY_MAX_ARGUMENTS]; // of each argument in the key
  int64_t key[KEY_WORDS];
  int size;
  bool only_plain, tracking, is_large;
} call;

// ---- The key

static bool has_room(const call *c, Py_ssize_t words) {
  if (c->size + words <= KEY_WORDS) return true;
  PyErr_SetString(PyExc_ValueError, "the tensors have too many dimensions");
  return false;
}

static bool add_integer(call *c, PyObject *integer) {
  int64_t value = c->key[c->size++] = PyLong_AsLongLong(integer);
  return value != -1 || !PyErr_Occurred();
}

static bool add_integers(call *c, PyObject *sequence) {
  PyObject *tuple = PyTuple_Check(sequence) ? Py_NewRef(sequence) : PyList_AsTuple(sequence);
  Py_ssize_t count = tuple ? PyTuple_Size(tuple) : 0;
  bool added = tuple && has_room(c, count + 1);
  if (added) c->key[c->size++] = count;
  for (Py_ssize_t i = 0; added && i < count; i++) added = add_integer(c, PyTuple_GetItem(tuple, i));
  Py_XDECREF(tuple);
  return added;
}

static bool add_answer(call *c, PyObject *function) {
  PyObject *answer = PyObject_CallNoArgs(function);
  bool added = answer && has_room(c, 1) && add_integer(c, answer);
  Py_XDECREF(answer);
  return added;
}

// These end the key, with the thread count last. Asking costs a small call too much, so each is
// asked only where it matters.
static bool add_states(call *c, const nf_py_host *host, bool casting) {
  for (Py_ssize_t i = 1; casting && i < PyTuple_Size(host->states); i++)
    if (!add_answer(c, PyTuple_GetItem(host->states, i))) return false;
  if (!has_room(c, 2)) return false;
  c->key[c->size++] = casting;
  if (c->is_large) return add_answer(c, PyTuple_GetItem(host->states, 0));
  c->key[c->size++] = 1;
  return true;
}

// This and make_key give 1, 0 if the method does not take the call, or -1.
static int add_tensor(call *c, const nf_py_host *host, Py_ssize_t index) {
  PyObject *tensor = c->arguments.objects[index];
  int plain = c->only_plain ? nf_py_is_plain_tensor(host, tensor) : 1;
  if (plain != 1) return plain;
  int tracked = c->tracking ? nf_py_is_tracked(host, tensor) : 0;
  nf_dl_tensor view;
  if (tracked < 0 || !nf_py_view(host, tensor, &view, &c->owners[c->owner_count++]) ||
      !has_room(c, TENSOR_WORDS + 2 * (Py_ssize_t)(uint32_t)view.rank))
    return -1;
  c->arguments.data[index] = nf_dl_data(&view);
  c->arguments.gpus[index] = nf_py_gpu_of(&view);
  int64_t *words = c->key + c->size, *shape = words + TENSOR_WORDS, *strides = shape + view.rank;
  words[DTYPE] = (int64_t)view.lanes << 16 | view.code << 8 | view.bits;
  words[DEVICE_TYPE] = view.device_type;
  words[DEVICE_INDEX] = view.device_index;
  words[RANK] = view.rank;
  words[TRACKED] = tracked;
  words[HAZARDS] = nf_py_is_read_only(c->owners[c->owner_count - 1]) ? NF_PY_READ_ONLY : 0;
  uint64_t elements = 1;
  for (int dim = view.rank - 1; dim >= 0; dim--) {
    shape[dim] = view.shape[dim];
    strides[dim] = view.strides ? view.strides[dim] : (int64_t)elements;
    elements *= (uint64_t)view.shape[dim];
  }
  c->is_large |= elements > ONE_THREAD_ELEMENTS;
  c->size += TENSOR_WORDS + 2 * view.rank;
  return !c->only_plain || view.data || !elements; // lazy zeros have no memory
}

static nf_py_memory memory_of(const call *c, Py_ssize_t index) {
  const int64_t *words = c->key + c->starts[index] + 1, *shape = words + TENSOR_WORDS;
  int64_t bits = (words[DTYPE] >> 16) * (words[DTYPE] & 0xff);
  return (nf_py_memory){c->arguments.data[index], words[DTYPE], (bits + 7) / 8, words[RANK], shape,
                        shape + words[RANK]};
}

// For the arguments from `first` on. Two of those may share nothing.
static void add_overlaps(call *c, Py_ssize_t first) {
  for (Py_ssize_t index = first; index < c->arguments.count; index++) {
    if (c->key[c->starts[index]] != TENSOR) continue;
    nf_py_memory written = memory_of(c, index);
    for (Py_ssize_t other = 0; other < c->arguments.count; other++) {
      if (other == index || c->key[c->starts[other]] != TENSOR) continue;
      nf_py_memory beside = memory_of(c, other);
      int overlap = nf_py_overlap(&written, &beside);
      c->key[c->starts[index] + 1 + HAZARDS] |=
          overlap && other >= first ? NF_PY_ENTANGLED : overlap;
    }
  }
}

static kind kind_of(PyObject *object) {
  if (object == Py_None) return NOTHING;
  if (PyFloat_CheckExact(object)) return FLOAT;
  if (PyBytes_CheckExact(object)) return BYTES;
  unsigned long flags = PyType_GetFlags(Py_TYPE(object));
  if (flags & Py_TPFLAGS_LONG_SUBCLASS) return INTEGER;
  return flags & (Py_TPFLAGS_TUPLE_SUBCLASS | Py_TPFLAGS_LIST_SUBCLASS) ? INTEGERS : TENSOR;
}

static int make_key(call *c, const launcher *self) {
  const nf_py_host *host = self->host;
  int plain = c->only_plain ? nf_py_is_plain_call(host) : 1;
  if (plain != 1) return plain;
  int casting = c->only_plain && !self->ignores_casting ? nf_py_is_casting(host) : 0;
  int tracking = c->only_plain && casting >= 0 ? nf_py_is_tracking(host) : 0;
  if (casting < 0 || tracking < 0) return -1;
  c->key[c->size++] = c->arguments.count;
  c->is_large = false;
  c->tracking = tracking;
  for (Py_ssize_t index = 0; plain == 1 && index < c->arguments.count; index++) {
    PyObject *object = c->arguments.objects[index];
    kind what = kind_of(object);
    if (!has_room(c, 2)) return -1;
    c->arguments.data[index] = NULL;
    c->starts[index] = c->size;
    c->key[c->size++] = what;
    if (what == TENSOR) plain = add_tensor(c, host, index);
    if (what == INTEGERS && !add_integers(c, object)) return -1;
    if (what == INTEGER && !add_integer(c, object)) return -1;
  }
  if (plain == 1 && self->destinations) add_overlaps(c, c->arguments.count - self->destinations);
  return plain == 1 && !add_states(c, host, casting) ? -1 : plain;
}

// ---- Planning

static PyObject *tuple_of(const int64_t *words, int64_t count) {
  PyObject *tuple = PyTuple_New(count);
  for (int64_t i = 0; tuple && i < count; i++) {
    PyObject *integer = PyLong_FromLongLong(words[i]);
    if (!integer || PyTuple_SetItem(tuple, i, integer) != 0) Py_CLEAR(tuple);
  }
  return tuple;
}

static PyObject *describe(const int64_t *words) {
  if (*words++ != TENSOR) Py_RETURN_NONE;
  const int64_t *shape = words + TENSOR_WORDS, rank = words[RANK];
  return Py_BuildValue("(LLL)NNNi", (long long)words[DTYPE], (long long)words[DEVICE_TYPE],
                       (long long)words[DEVICE_INDEX], tuple_of(shape, rank),
                       tuple_of(shape + rank, rank), PyBool_FromLong(words[TRACKED]),
                       (int)words[HAZARDS]);
}

// The call's arguments, and then the items of `more`, which may be null.
static PyObject *objects_of(const call *c, PyObject *more) {
  Py_ssize_t count = c->arguments.count, total = count + (more ? PyTuple_Size(more) : 0);
  PyObject *objects = PyTuple_New(total);
  for (Py_ssize_t i = 0; objects && i < total; i++)
    PyTuple_SetItem(
        objects, i,
        Py_NewRef(i < count ? c->arguments.objects[i] : PyTuple_GetItem(more, i - count)));
  return objects;
}

static PyObject *ask_planner(const launcher *self, const call *c) {
  PyObject *views = PyTuple_New(c->arguments.count);
  for (Py_ssize_t i = 0; views && i < c->arguments.count; i++) {
    PyObject *view = describe(c->key + c->starts[i]);
    if (!view || PyTuple_SetItem(views, i, view) != 0) Py_CLEAR(views);
  }
  if (!views) return NULL;
  return PyObject_CallFunction(self->planner, "NNi", objects_of(c, NULL), views,
                               (int)c->key[c->size - 1]);
}

static void set_last(launcher *self, PyObject *key, PyObject *outcome) {
  PyObject *old_key = self->last_key, *old_outcome = self->last_outcome;
  self->last_key = Py_NewRef(key);
  self->last_outcome = Py_NewRef(outcome);
  Py_XDECREF(old_key);
  Py_XDECREF(old_outcome);
}

// Other threads may use the launcher while the planner runs.
static PyObject *outcome_for(launcher *self, const call *c) {
  Py_ssize_t bytes = c->size * (Py_ssize_t)sizeof *c->key;
  if (self->last_key && PyBytes_Size(self->last_key) == bytes &&
      memcmp(PyBytes_AsString(self->last_key), c->key, (size_t)bytes) == 0)
    return Py_NewRef(self->last_outcome);
  PyObject *key = PyBytes_FromStringAndSize((const char *)c->key, bytes);
  if (!key) return NULL;
  PyObject *outcome = Py_XNewRef(PyDict_GetItem(self->remembered, key));
  if (!outcome && (outcome = ask_planner(self, c))) {
    if (PyDict_Size(self->remembered) >= MAX_REMEMBERED) PyDict_Clear(self->remembered);
    if (PyDict_SetItem(self->remembered, key, outcome) != 0) Py_CLEAR(outcome);
  }
  if (outcome) set_last(self, key, outcome);
  Py_DECREF(key);
  return outcome;
}

// ---- Calling

static bool is_plan(launcher *self, PyObject *object) {
  return (PyObject *)Py_TYPE(object) == nf_py_state_of(self)->plan_type;
}

static PyObject *run_and_finish(launcher *self, const call *c, PyObject *pair) {
  if (PyTuple_Size(pair) != 2 || !is_plan(self, PyTuple_GetItem(pair, 0)))
    return PyErr_Format(PyExc_TypeError, "a planner's tuple holds a plan and a function");
  PyObject *results = nf_py_run_plan(PyTuple_GetItem(pair, 0), self->host, &c->arguments);
  PyObject *objects = results ? objects_of(c, results) : NULL;
  Py_XDECREF(results);
  results = objects ? PyObject_CallFunctionObjArgs(PyTuple_GetItem(pair, 1), objects, NULL) : NULL;
  Py_XDECREF(objects);
  return results;
}

static PyObject *carry_out(launcher *self, const call *c) {
  PyObject *outcome = outcome_for(self, c), *results = NULL;
  if (!outcome || outcome == Py_None) return outcome;
  if (is_plan(self, outcome)) {
    results = nf_py_run_plan(outcome, self->host, &c->arguments);
  } else if (PyTuple_CheckExact(outcome)) {
    results = run_and_finish(self, c, outcome);
  } else {
    PyObject *objects = objects_of(c, NULL);
    results = objects ? PyObject_CallObject(outcome, objects) : NULL;
    Py_XDECREF(objects);
  }
  Py_DECREF(outcome);
  return results;
}

static PyObject *launch(launcher *self, PyObject *const *objects, Py_ssize_t count,
                        bool only_plain) {
  if (count > NF_PY_MAX_ARGUMENTS) return PyErr_Format(PyExc_TypeError, "too many arguments");
  if (count < self->destinations) return PyErr_Format(PyExc_TypeError, "too few arguments");
  call c;
  c.arguments.objects = objects;
  c.arguments.count = count;
  c.owner_count = c.size = 0;
  c.only_plain = only_plain;
  int keyed = make_key(&c, self);
  // What DLPack cannot show, such as a meta tensor, is not plain either.
  if (keyed < 0 && only_plain && PyErr_ExceptionMatches(PyExc_Exception)) {
    PyErr_Clear();
    keyed = 0;
  }
  PyObject *results = keyed == 1 ? carry_out(self, &c) : keyed == 0 ? Py_NewRef(Py_None) : NULL;
  while (c.owner_count) Py_XDECREF(c.owners[--c.owner_count]);
  return results;
}

static PyObject *run(PyObject *self, PyObject *const *objects, Py_ssize_t count) {
  return launch((launcher *)self, objects, count, false);
}

PyObject *nf_py_offer(PyObject *self, PyObject *const *objects, Py_ssize_t count) {
  return launch((launcher *)self, objects, count, true);
}

// ----

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
  static char *names[] = {"", "", "ignores_casting", "destinations", NULL};
  const nf_py_state *state = PyType_GetModuleState(type);
  PyObject *host, *planner;
  int ignores_casting = 0;
  unsigned char destinations = 0;
  if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O!O|$pb", names, state->host_type, &host,
                                   &planner, &ignores_casting, &destinations))
    return NULL;
  launcher *self = nf_py_new((PyObject *)type);
  if (!self) return NULL;
  self->host = (nf_py_host *)Py_NewRef(host);
  self->planner = Py_NewRef(planner);
  self->ignores_casting = ignores_casting;
  self->destinations = destinations;
  if ((self->remembered = PyDict_New())) return (PyObject *)self;
  Py_DECREF((PyObject *)self);
  return NULL;
}

// A planner, or what it gave, often leads back here. They can be cleared, so this need not be.
static int traverse(PyObject *object, visitproc visit, void *data) {
  const launcher *self = (launcher *)object;
  PyObject *const held[] = {(PyObject *)Py_TYPE(object), self->planner, self->remembered,
                            self->last_outcome};
  int stop = 0;
  for (size_t i = 0; !stop && i < sizeof held / sizeof(PyObject *); i++)
    if (held[i]) stop = visit(held[i], data);
  return stop;
}

static void deallocate(PyObject *object) {
  const launcher *self = (launcher *)object;
  PyObject_GC_UnTrack(object);
  Py_XDECREF((PyObject *)self->host);
  Py_XDECREF(self->planner);
  Py_XDECREF(self->remembered);
  Py_XDECREF(self->last_key);
  Py_XDECREF(self->last_outcome);
  nf_py_free(object);
}

static PyMethodDef methods[] = {
    {"run", (PyCFunction)(void (*)(void))run, METH_FASTCALL},
    {"offer", (PyCFunction)(void (*)(void))nf_py_offer, METH_FASTCALL},
    {0},
};

static PyType_Slot slots[] = {{Py_tp_new, create},
                              {Py_tp_dealloc, deallocate},
                              {Py_tp_traverse, traverse},
                              {Py_tp_methods, methods},
                              {0}};

PyType_Spec nf_py_launcher_spec = {"normforge._core.Launcher", sizeof(launcher), 0,
                                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, slots};
