// The streaming schedule. Each team of warps copies tiles into a ring of its own and multiplies them as
// they land; teams meet only at the end of an item. A decode has teams of one warp, on neighbouring heads
// or alternate tiles. A prompt has one team, whose warps divide the rows, and a shared prefix a few such
// teams.
#include "lowering/parts/member_merge.h"
#include "lowering/parts/queries.h"
#include "lowering/parts/warp_products.h"
#include "lowering/schedules/schedules.h"

// The block's words of shared memory, after the item.
enum { BAD_KEYS_AT = ITEM_MAX_BYTES, ARRIVAL_AT = BAD_KEYS_AT + 4, TEAMS_AT = 2 * LINE_BYTES };
enum { BLOCK_BARRIER = 0, FIRST_TEAM_BARRIER = 1 };

// A team's shared memory. Q passes through its last stage, and at the end all of it holds its parts.
typedef struct {
  Stage stage;
  Plane queries; // one warp's
  int query_store, warp_store_bytes, bytes;
} TeamMemory;

static TeamMemory team_memory(const Fields *fields, const KernelPlan *plan) {
  TeamMemory memory = {.stage = stage_layout(fields, plan->keys)};
  int size = (plan->stages - 1) * memory.stage.bytes,
      row_bytes = fields->head_dim * dtype_bytes(fields->dtype);
  memory.queries = dense_plane(&size, plan->warp_rows, row_bytes, VECTOR_BYTES);
  memory.query_store =
      memory.queries.offset + int_max(memory.stage.bytes, plan->team_warps * memory.queries.bytes);
  memory.warp_store_bytes =
      plan->shared_queries ? 4 * WARP * query_fragment_words(fields, plan->warp_rows) : 0;
  int bytes = memory.query_store + plan->team_warps * memory.warp_store_bytes;
  memory.bytes = int_round_up(int_max(bytes, plan->rows * shared_part_row_bytes(fields)), LINE_BYTES);
  return memory;
}

int streaming_shared_bytes(const Fields *fields, const KernelPlan *plan) {
  return TEAMS_AT + plan->teams * team_memory(fields, plan).bytes;
}

typedef struct {
  const Work *work;
  const Kernel *k;
  const KernelPlan *plan;
  TeamMemory memory;
  Value number, member; // of the team in the block, and of this warp in the team
  Value at;             // its shared memory
  Crew crew;
  Var is_first; // item
  // For the current item
  Item item;
  Value kv_head, first_tile, steps, neighbours_barrier;
  KeyFinder finder;
} Team;

static void sync_team(const Team *team) {
  const Neighbours *neighbours = &team->crew.neighbours;
  if (neighbours->count) {
    IF (team->k->b, neighbours->join)
      sync_threads(team->k->b, team->neighbours_barrier, WARP * neighbours->count);
    sync_warp(team->k->b);
  } else if (team->plan->team_warps == 1)
    sync_warp(team->k->b);
  else
    sync_threads(team->k->b, add(team->number, FIRST_TEAM_BARRIER), team->crew.threads);
}

static void sync_block(const Kernel *k) { sync_threads(k->b, BLOCK_BARRIER, k->threads); }

static Value lanes_log2(const Team *team, const Item *item) {
  return team->plan->teams > 1 ? item->lanes_log2 : const_i32(0);
}

static KeyTile tile_of_step(const Team *team, Value step) {
  return key_tile_at(team->k, team->plan, &team->item,
                     add(team->first_tile, shl(step, lanes_log2(team, &team->item))));
}

static void request_step(const Team *team, Value step, Caching caching) {
  key_finder_request(&team->finder, lt(step, team->steps), tile_of_step(team, step).origin, caching);
}

// ptxas computes once whatever depends only on the thread, even if it must then spill it.
static Team afresh(const Team *team) {
  Team fresh = *team;
  if (!team->plan->hides_lanes)
    return fresh;
  fresh.k = kernel_afresh(team->k);
  fresh.crew.thread = modulo(fresh.k->thread, team->crew.threads);
  return fresh;
}

static void copy_step(const Team *team, Value step, Value stage) {
  const Kernel *k = team->k;
  IF (k->b, is_constant(step) ? ALWAYS : lt(step, team->steps)) { // a first step with no keys copies nothing
    TileKeys keys = key_finder_take(&team->finder);
    request_step(team, add(step, 1), CACHING_PLAIN);
    stage_copy(k, &team->memory.stage, stage, team->crew, &keys, team->kv_head);
  }
  copy_commit(k->b);
}

static void attend_to_step(const Team *team, const WarpProducts *products, Softmax *softmax, Value step,
                           Value at) {
  const Kernel *k = team->k;
  const Stage *stage = &team->memory.stage;
  const ScoreLayout *layout = &products->layout;
  TileFacts facts = {.tile = tile_of_step(team, step)};
  facts.key_scales =
      token_scales(k, &stage->sides[SIDE_K], at, layout->lane_key, layout->key_offsets, layout->key_count);
  facts.value_scales = warp_value_scales(products, at);
  if (k->fields->topk) {
    Value *selected = NEW_VALUES(k, layout->key_count);
    for (int i = 0; i < layout->key_count; i++)
      selected[i] =
          load_shared(k->b, add(mad(layout->lane_key, 4, at), stage->selected + 4 * layout->key_offsets[i]));
    facts.selected = selected;
  }
  Kernel settled = kernel_settled(k);
  WarpProducts step_products = *products;
  step_products.k = &settled;
  Value *elements = warp_dot_products(&step_products, at);
  Rescale rescale = softmax_step(softmax, &facts, elements);
  warp_add_values(&step_products, at, &rescale, elements, facts.value_scales);
}

static void find_neighbours(Team *team, Value spread) {
  const Kernel *k = team->k;
  int count = team->plan->neighbours;
  Value join = le(spread, __builtin_ctz((unsigned)(team->plan->teams / count)));
  for (Side s = 0; s < (k->fields->value_in_key ? SIDE_V : SIDE_COUNT); s++) {
    const CacheTensor *cache = side_tensor(k, s);
    const Plane *rows = &team->memory.stage.sides[s].rows;
    Value steps = bit_or(cache->base, bit_or(cache->block_stride, cache->row_stride));
    if (suits_neighbours(rows, count))
      join =
          both(join, both(eq(cache->head_stride, rows->row_bytes), eq(bit_and(steps, VECTOR_BYTES - 1), 0)));
  }
  Value place = modulo(shr(team->number, spread), count);
  team->crew.neighbours = (Neighbours){count, join, place, shl(const_i32(team->memory.bytes), spread)};
  team->neighbours_barrier = add(sub(team->number, shl(place, spread)), FIRST_TEAM_BARRIER);
}

static void join_item(Team *team) {
  const Item *item = &team->item;
  Value spread = lanes_log2(team, item), lane = bit_and(team->number, sub(shl(const_i32(1), spread), 1));
  team->kv_head = add(item->kv_head, shr(team->number, spread));
  team->first_tile = add(item->first_tile, lane);
  team->steps = add(sar(sub(sub(item->end_tile, team->first_tile), 1), spread), 1);
  team->finder = key_finder_open(team->k, team->plan, item, 1);
  if (team->plan->neighbours)
    find_neighbours(team, spread);
}

// Leaves the team's parts in its shared memory. Gives whether the item is spoiled.
static Value stream_item(Team *team) {
  const Kernel *k = team->k;
  const KernelPlan *plan = team->plan;
  const TeamMemory *memory = &team->memory;
  Builder *b = k->b;
  int ahead = plan->stages - 1, stage_bytes = memory->stage.bytes;
  Value first_row = mul(team->member, plan->warp_rows);
  join_item(team);
  // A token's indices, unlike the page table, may come from the kernel just before.
  if (k->fields->topk)
    work_await_inputs(team->work);
  request_step(team, const_i32(0), CACHING_COHERENT);
  // A cohort's members are checked in their own items.
  Value spoiled = k->fields->append || plan->is_prefix ? const_bool(false) : item_is_spoiled(k, &team->item);
  // Memory idles while the kernel before ends. L2 stays coherent with whatever that still writes.
  if (plan->prefetches)
    IF (b, get(team->is_first)) {
      TileKeys keys = key_finder_take(&team->finder);
      stage_prefetch(k, &memory->stage, team->crew, &keys, team->kv_head);
    }
  set(team->is_first, const_bool(false));
  work_await_inputs(team->work);

  QueryRows queries = {
      &memory->queries, mad(team->member, memory->queries.bytes, team->at), plan, &team->item, team->kv_head,
      first_row};
  queries_copy(k, &queries, (Crew){k->lane, WARP});
  copy_commit(b);
  if (ahead == 1)
    copy_step(team, const_i32(0), team->at);
  else
    FOR (b, step, 0, ahead, 1)
      copy_step(team, step, mad(step, stage_bytes, team->at));
  Scale scale = scale_of(k, team->kv_head);
  WarpProducts products = warp_products_open(k, plan, &memory->stage, first_row);
  Softmax softmax = softmax_open(k, plan, &team->item, &products.layout, team->kv_head, scale.magnitude);
  if (k->fields->append && !plan->is_prefix)
    spoiled = item_is_spoiled(k, &team->item);
  copy_wait(b, ahead);
  sync_warp(b);
  IF (b, queries_need_adjusting(k, scale))
    queries_adjust(k, &queries, const_i32(0), plan->warp_rows, scale);
  warp_take_queries(&products, &memory->queries, queries.at,
                    add(mad(team->member, memory->warp_store_bytes, team->at), memory->query_store));

  Var current = new_var(b, team->at), vacant = new_var(b, add(team->at, ahead * stage_bytes));
  FOR (b, step, 0, team->steps, 1) {
    copy_wait(b, ahead - 1);
    sync_team(team);
    Team stepper = afresh(team);
    copy_step(&stepper, add(step, ahead), get(vacant));
    IF (b, plan->team_warps > 1 ? lt(first_row, team->item.rows) : ALWAYS)
      attend_to_step(&stepper, &products, &softmax, step, get(current));
    set(vacant, get(current));
    set(current, choose(eq(get(current), add(team->at, ahead * stage_bytes)), team->at,
                        add(get(current), stage_bytes)));
  }
  IF (b, eq(k->warp, 0))
    work_claim(team->work);
  copy_wait(b, 0);
  sync_team(team);
  warp_store_parts(&products, &softmax, mad(first_row, shared_part_row_bytes(k->fields), team->at));
  atomic_shared(b, ATOMIC_OR, get(team->finder.met_bad_key), add(k->shared, BAD_KEYS_AT), 1);
  return spoiled;
}

// Whether this block is the last of the item's splits. The counter wraps to zero for the next launch.
static Value arrives_last(const Team *team, const Item *item) {
  const Kernel *k = team->k;
  Value last = sub(item->splits, 1), leads = eq(k->thread, 0);
  sync_block(k);
  Value arrival =
      hw(k->b, ATOMIC_GLOBAL, .in = {step_address(team->work->queue->arrivals, item->first_slot, 4), last},
         .imm = {ATOMIC_WRAP, true}, .when = &leads);
  store_shared(k->b, leads, add(k->shared, ARRIVAL_AT), arrival);
  sync_block(k);
  return eq(load_shared(k->b, add(k->shared, ARRIVAL_AT)), last);
}

// Joins the parts of the teams that shared a head, and then, in the last block to do so, those of all the
// splits. One piece of code serves both: after a long stream, fetching another would take microseconds.
static void finish_item(const Team *team, const Item *item, Value spoiled) {
  const Kernel *k = team->k;
  const KernelPlan *plan = team->plan;
  Builder *b = k->b;
  Value spread = lanes_log2(team, item);
  Var of_teams = new_var(b, ALWAYS);
  bool joins_splits = !plan->merges_apart && !plan->is_prefix;
  LOOP (b) {
    ItemParts parts = split_parts(k, team->work->queue, plan, item);
    Value teams = joins_splits ? get(of_teams) : ALWAYS;
    parts.count = choose(teams, shl(const_i32(1), spread), parts.count);
    parts.address = choose(teams, hw(b, SHARED_TO_GENERIC, .in = {add(k->shared, TEAMS_AT)}), parts.address);
    parts.part_stride = choose(teams, const_i64(team->memory.bytes), parts.part_stride);
    parts.row_stride = choose(teams, shared_part_row_bytes(k->fields), parts.row_stride);
    parts.head_stride = choose(teams, shl(const_i32(team->memory.bytes), spread), parts.head_stride);
    Value whole = parts.last = either(invert(teams), eq(item->splits, 1));
    parts.spoiled = spoiled;
    parts.met_bad_keys = both(teams, ne(load_shared(b, add(k->shared, BAD_KEYS_AT)), 0));
    if (plan->shares || plan->is_prefix)
      keep_members_parts(team->work, item, &parts);
    join_parts(k, plan, item, &parts, k->warp, const_i32(k->threads / WARP));
    Var again = new_var(b, const_bool(false));
    if (joins_splits)
      IF (b, invert(whole))
        set(again, arrives_last(team, item));
    loop_while(b, get(again));
    set(of_teams, const_bool(false));
  }
}

// Gives whether any item had members.
static Value stream_items(const Work *work) {
  const Kernel *k = work->k;
  const KernelPlan *plan = work->plan;
  Builder *b = k->b;
  Team team = {.work = work, .k = k, .plan = plan, .memory = team_memory(k->fields, plan)};
  team.number = plan->teams > 1 ? divide(k->warp, plan->team_warps) : const_i32(0);
  team.member = modulo(k->warp, plan->team_warps);
  team.at = mad(team.number, team.memory.bytes, add(k->shared, TEAMS_AT));
  team.crew = (Crew){modulo(k->thread, WARP * plan->team_warps), WARP * plan->team_warps};
  team.is_first = new_var(b, ALWAYS);
  Var has_members = new_var(b, const_bool(false));
  Value has_cursor = eq(k->warp, 0);
  IF (b, has_cursor)
    work_start(work);
  LOOP (b) {
    IF (b, has_cursor) {
      work_publish(work, k->shared);
      store_shared(b, eq(k->lane, 0), add(k->shared, BAD_KEYS_AT), 0);
    }
    sync_block(k);
    team.item = item_read(k, k->shared);
    loop_while(b, ne(team.item.state, STATE_NONE));
    Team streamer = afresh(&team);
    Value spoiled = stream_item(&streamer);
    sync_block(k);
    IF (b, has_cursor)
      work_fetch(work);
    Item item = item_read(k, k->shared);
    Team finisher = afresh(&team);
    finish_item(&finisher, &item, spoiled);
    set(has_members, either(get(has_members), ne(item.member, 0)));
    sync_block(k);
  }
  return get(has_members);
}

void streaming_schedule(const Work *work) {
  Builder *b = work->k->b;
  if (!work->plan->shares) {
    stream_items(work);
    return;
  }
  Work cohorts = work_of_cohorts(work);
  Var has_members = new_var(b, ALWAYS);
  Value of_cohorts = work_is_of_cohorts(work);
  IF (b, invert(of_cohorts)) {
    set(has_members, stream_items(work));
    work_end(work);
  }
  // All code for sharing lies behind the usual path's end, so that path never jumps to a cold line.
  IF (b, get(has_members)) {
    IF (b, of_cohorts)
      stream_items(&cohorts);
    sync_block(work->k);
    finish_members(work, work->k->shared);
  }
}
