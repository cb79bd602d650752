/* The inner loops of convolutions and pools. */
#include "simd.h"

#include "../images.h"

INLINE float32v read_floats(const float *from) { return (float32v)load((const char *)from); }
INLINE void write_floats(float *to, float32v value) { store((char *)to, (bits)value); }

/* Up to a vector of the `left` floats. */
INLINE float32v read_some(const float *from, int64_t left) {
  return left >= LANES ? read_floats(from) : (float32v)load_part((const char *)from, 4 * left);
}

/* Runs are short, so a call of memcpy would cost more than the copy. */
INLINE void copy_floats(float *to, const float *from, int64_t count) {
  if (count < LANES) {
    store_part((char *)to, (bits)read_some(from, count), 4 * count);
    return;
  }
  for (int64_t done = 0; done < count - LANES; done += LANES) {
    write_floats(to + done, read_floats(from + done));
    __asm__ volatile(""); /* or the compiler makes that call */
  }
  write_floats(to + count - LANES, read_floats(from + count - LANES));
}

static void copy_padded(float *to, const float *line, int64_t line_floats, int64_t at,
                        int64_t count) {
  const int64_t first = larger(at, 0), end = smaller(at + count, line_floats);
  memset(to, 0, (size_t)count * sizeof *to);
  if (first < end) copy_floats(to + first - at, line + first, end - first);
}

/* From each of `rows` places in a line of the image, `count` floats. Outside it they are zero. */
INLINE void gather_run(const float *line, int64_t line_floats, int64_t at, int64_t step,
                       int64_t rows, int64_t count, float *to, int64_t to_row) {
  for (; rows > 0 && at < 0; rows--, at += step, to += to_row)
    copy_padded(to, line, line_floats, at, count);
  for (; rows > 0 && at + (rows - 1) * step + count > line_floats; rows--)
    copy_padded(to + (rows - 1) * to_row, line, line_floats, at + (rows - 1) * step, count);
  if (count < LANES || count > 4 * LANES) {
    for (int64_t row = 0; row < rows; row++)
      copy_floats(to + row * to_row, line + at + row * step, count);
    return;
  }
  for (int64_t done = 0; done < count; done += LANES) {
    const int64_t part = smaller(done, count - LANES);
    for (int64_t row = 0; row < rows; row++)
      write_floats(to + row * to_row + part, read_floats(line + at + row * step + part));
  }
}

static void gather_windows(const window_geometry *windows, const window_rows *part) {
  const slide down = windows->down, across = windows->across;
  const int64_t channels = windows->channels, own = channels / windows->groups;
  /* The terms of one line of a window come in runs that are dense in the image. */
  const int64_t runs = across.dilation == 1 && own == channels ? 1 : across.size;
  const int64_t run_terms = across.size / runs * own, first_run = part->first_term / run_terms;
  for (int64_t row = 0, rows; row < part->rows; row += rows) {
    const int64_t x = (part->first_row + row) % across.count;
    const int64_t line = (part->first_row + row) / across.count;
    const int64_t image = line / down.count % windows->batch;
    const int64_t left =
        (x * across.stride - across.before) * channels + line / down.count / windows->batch * own;
    int64_t y = line % down.count * down.stride - down.before + first_run / runs * down.dilation;
    int64_t run = first_run % runs, skipped = part->first_term % run_terms;
    rows = smaller(part->rows - row, across.count - x);
    for (int64_t term = 0, terms; term < part->terms; term += terms, skipped = 0) {
      terms = smaller(run_terms - skipped, part->terms - term);
      const int64_t floats = y >= 0 && y < down.length ? across.length * channels : 0;
      gather_run(part->image + (image * down.length + y) * floats, floats,
                 left + run * across.dilation * channels + skipped, across.stride * channels, rows,
                 terms, part->to + row * part->terms + term, part->terms);
      if (++run == runs) run = 0, y += down.dilation;
    }
  }
}

INLINE float32v pixels_to_point(const float32v *pixels, int step, int point) {
  const float32v a = pixels[0], b = pixels[step], c = pixels[2 * step], d = pixels[3 * step];
  return point == 0 ? a - c : point == 1 ? b + c : point == 2 ? c - b : b - d;
}

INLINE void tile_to_points(const float *const *pixels, int64_t channel, int64_t left, float *to,
                           int64_t to_point) {
  float32v halfway[POINTS];
  UNROLLED(i, POINTS_SIDE) {
    float32v line[POINTS_SIDE];
    UNROLLED(j, POINTS_SIDE) line[j] = read_some(pixels[i * POINTS_SIDE + j] + channel, left);
    UNROLLED(j, POINTS_SIDE) halfway[i * POINTS_SIDE + j] = pixels_to_point(line, 1, j);
  }
  UNROLLED(i, POINTS_SIDE)
    UNROLLED(j, POINTS_SIDE) {
      write_floats(to, pixels_to_point(halfway + j, POINTS_SIDE, i));
      to += to_point;
    }
}

static void image_to_points(const window_geometry *windows, const float *image, const float *zeros,
                            int64_t first_tile, int64_t tiles, point_matrices to) {
  const slide down = windows->down, across = windows->across;
  const int64_t channels = windows->channels / windows->groups, whole = channels / LANES * LANES;
  const int64_t tiles_down = divide_up(down.count, TILE_SIDE);
  const int64_t tiles_across = divide_up(across.count, TILE_SIDE);
  for (int64_t tile = first_tile; tile < first_tile + tiles; tile++, to.data += to.row) {
    const int64_t batch = tile / tiles_across / tiles_down;
    const int64_t top = tile / tiles_across % tiles_down * TILE_SIDE - down.before;
    const int64_t left = tile % tiles_across * TILE_SIDE - across.before;
    const float *pixels[POINTS];
    UNROLLED(point, POINTS) {
      const int64_t y = top + point / POINTS_SIDE, x = left + point % POINTS_SIDE;
      const bool is_inside = y >= 0 && y < down.length && x >= 0 && x < across.length;
      pixels[point] =
          is_inside ? image + ((batch * down.length + y) * across.length + x) * windows->channels
                    : zeros;
    }
    for (int64_t channel = 0; channel < whole; channel += LANES)
      tile_to_points(pixels, channel, LANES, to.data + channel, to.point);
    if (whole < channels)
      tile_to_points(pixels, whole, channels - whole, to.data + whole, to.point);
  }
}

INLINE float32v taps_to_point(float32v a, float32v b, float32v c, int point) {
  return point == 0 ? a : point == 3 ? c : 0.5f * (point == 1 ? (a + c) + b : (a + c) - b);
}

INLINE void taps_to_point_row(const float *taps, int64_t count, int row, float *to,
                              int64_t to_point) {
  for (int64_t done = 0; done < count; done += LANES) {
    float32v line[3];
    UNROLLED(j, 3) {
      const float *top = taps + j * count + done;
      line[j] = taps_to_point(read_floats(top), read_floats(top + 3 * count),
                              read_floats(top + 6 * count), row);
    }
    UNROLLED(j, POINTS_SIDE)
      write_floats(to + j * to_point + done, taps_to_point(line[0], line[1], line[2], j));
  }
}

static void taps_to_points(const float *taps, int64_t count, int point_row, float *to,
                           int64_t to_point) {
  UNROLLED(row, POINTS_SIDE)
    if (row == point_row) taps_to_point_row(taps, count, row, to, to_point);
}

INLINE float32v points_to_pixel(const float32v *points, int step, int pixel) {
  const float32v b = points[step], c = points[2 * step];
  return pixel == 0 ? points[0] + (b + c) : (b - c) - points[3 * step];
}

static bool points_to_pixels(point_matrices from, int64_t tiles, int64_t columns, const float *bias,
                             float *to) {
  bits is_odd = {0};
  for (int64_t tile = 0; tile < tiles; tile++, from.data += from.row, to += TILE_SIDE * from.row)
    for (int64_t column = 0; column < columns; column += LANES) {
      float32v halfway[POINTS_SIDE * TILE_SIDE];
      const float *point = from.data + column;
      UNROLLED(i, POINTS_SIDE) {
        float32v line[POINTS_SIDE];
        UNROLLED(j, POINTS_SIDE) line[j] = read_floats(point), point += from.point;
        UNROLLED(j, TILE_SIDE) halfway[i * TILE_SIDE + j] = points_to_pixel(line, 1, j);
      }
      const float32v addend = bias ? read_some(bias + column, columns - column) : splat(0);
      UNROLLED(i, TILE_SIDE)
        UNROLLED(j, TILE_SIDE) {
          const float32v pixel = points_to_pixel(halfway + j, TILE_SIDE, i) + addend;
          write_floats(to + (i * tiles * TILE_SIDE + j) * from.row + column, pixel);
          is_odd |= (bits)(pixel - pixel);
        }
    }
  return !any_lane(is_odd != 0);
}

INLINE float32v add_tap(stencil_kind kind, float32v so_far, float32v x, float32v weight) {
  if (kind == LARGEST) return (float32v)((bits)max_or_second(x, so_far) | (x != x));
  if (kind == PLAIN_SUM) return so_far + x;
  return fma_float32(x, weight, so_far);
}

INLINE void combine_taps(stencil_kind kind, const stencil_block *shared) {
  const stencil_block block = *shared;
  for (int64_t first = 0; first < block.rows; first += STENCIL_ROWS) {
    const int64_t last = block.rows - 1 - first; /* missing rows repeat it */
    const float *from[STENCIL_ROWS];
    UNROLLED(i, STENCIL_ROWS) from[i] = block.from + (first + smaller(i, last)) * block.from_row;
    for (int64_t column = 0; column < block.columns; column += LANES) {
      const int64_t left = block.columns - column;
      float32v results[STENCIL_ROWS], weight = {0};
      UNROLLED(i, STENCIL_ROWS) results[i] = splat(kind == LARGEST ? -INFINITY : 0);
      for (int64_t tap = 0; tap < block.taps; tap++) {
        const int64_t at = block.offsets[tap] + column;
        if (kind == WEIGHTED) weight = splat(block.weights[tap * block.weights_tap]);
        if (kind == WEIGHTED_BY_COLUMN)
          weight = read_some(block.weights + tap * block.weights_tap + column, left);
        UNROLLED(i, STENCIL_ROWS)
          results[i] = add_tap(kind, results[i], read_floats(from[i] + at), weight);
      }
      if (kind == WEIGHTED_BY_COLUMN && block.bias)
        UNROLLED(i, STENCIL_ROWS) results[i] += read_some(block.bias + column, left);
      float *to = block.to + first * block.to_row + column;
      UNROLLED(i, STENCIL_ROWS) {
        if (i > last) break;
        if (kind == PLAIN_SUM && block.row_divisors)
          results[i] /= block.row_divisors[first + i] * read_floats(block.column_divisors + column);
        write_floats(to, results[i]), to += block.to_row;
      }
    }
  }
}

static void run_stencil(const stencil_block *block) {
  if (block->kind == WEIGHTED) combine_taps(WEIGHTED, block);
  else if (block->kind == WEIGHTED_BY_COLUMN) combine_taps(WEIGHTED_BY_COLUMN, block);
  else if (block->kind == PLAIN_SUM) combine_taps(PLAIN_SUM, block);
  else combine_taps(LARGEST, block);
}

static void fill(float *to, int64_t count, float value) {
  _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; i++) to[i] = value;
}

const struct image_functions WITH_ISA(images) = {gather_windows,   image_to_points, taps_to_points,
                                                 points_to_pixels, run_stencil,     fill};
