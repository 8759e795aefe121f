#include "codegen/table_graph.h"

#include <string.h>

struct SlotUse {
  struct SlotUse *older;
  ValueId value;
  Slot *place;
};

static ValueId append(TableGraph *graph, GraphValue value) {
  if (graph->count == graph->capacity) {
    graph->capacity *= 2;
    graph->values = memcpy(ARENA_NEW(graph->arena, GraphValue, graph->capacity), graph->values,
                           (size_t)graph->count * sizeof value);
  }
  graph->values[graph->count] = value;
  return graph->count++;
}

static ValueId find_or_append(TableGraph *graph, GraphValue value) {
  for (ValueId id = 0; id < graph->count; id++) {
    const GraphValue *old = &graph->values[id];
    if (old->x == value.x && old->y == value.y && old->z == value.z && old->kind == value.kind &&
        old->origin == value.origin && old->constant == value.constant)
      return id;
  }
  return append(graph, value);
}

TableGraph graph_open(Arena *arena) {
  TableGraph graph = {.arena = arena, .values = ARENA_NEW(arena, GraphValue, 1), .capacity = 1};
  append(&graph, (GraphValue){.origin = ORIGIN_CONSTANT, .live = true});
  return graph;
}

ValueId graph_constant(TableGraph *graph, int64_t constant) {
  return find_or_append(graph, (GraphValue){.origin = ORIGIN_CONSTANT, .constant = constant});
}

ValueId graph_bound(TableGraph *graph, int count) {
  ValueId first = graph->count;
  for (int i = 0; i < count; i++)
    append(graph, (GraphValue){.origin = ORIGIN_BOUND, .live = true});
  return first;
}

ValueId graph_node(TableGraph *graph, NodeKind kind, ValueId x, ValueId y, ValueId z) {
  return find_or_append(graph, (GraphValue){.origin = ORIGIN_NODE, .kind = kind, .x = x, .y = y, .z = z});
}

void graph_use(TableGraph *graph, ValueId value, Slot *place) {
  struct SlotUse *use = ARENA_NEW(graph->arena, struct SlotUse, 1);
  use->older = graph->uses;
  use->value = value;
  use->place = place;
  graph->uses = use;
  graph->values[value].live = true;
}

GraphLayout graph_lay_out(TableGraph *graph) {
  GraphValue *values = graph->values;
  for (ValueId id = graph->count - 1; id > 0; id--)
    if (values[id].live)
      values[values[id].x].live = values[values[id].y].live = values[values[id].z].live = true;

  GraphLayout layout = {.constants = ARENA_NEW(graph->arena, int64_t, graph->count),
                        .nodes = ARENA_NEW(graph->arena, TableNode, graph->count)};
  Slot next = 0;
  for (int origin = ORIGIN_CONSTANT; origin <= ORIGIN_NODE; origin++)
    for (GraphValue *value = values; value < values + graph->count; value++) {
      if (!value->live || (int)value->origin != origin)
        continue;
      value->slot = next++;
      if (origin == ORIGIN_CONSTANT)
        layout.constants[layout.constant_count++] = value->constant;
      else if (origin == ORIGIN_BOUND)
        layout.bound_count++;
      else
        layout.nodes[layout.node_count++] =
            (TableNode){value->kind, values[value->x].slot, values[value->y].slot, values[value->z].slot};
    }
  for (const struct SlotUse *use = graph->uses; use; use = use->older)
    *use->place = values[use->value].slot;
  return layout;
}
