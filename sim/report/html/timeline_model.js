// Unpacks what timeline_data.c wrote. Times are nanoseconds.

function rowsOf(numbers, width) {
  return Array.from({length: numbers.length / width}, (_, row) => numbers.slice(row * width, (row + 1) * width));
}

function readBars(track, packed, ops, works) {
  const [WORK, CRITICAL, STUCK] = [7, 8, 16];
  let end = 0;
  return rowsOf(packed, 6).map(([gap, length, op, flags, count, extra]) => {
    const start = end + gap;
    end = start + length;
    return {
      track, start, end, count, op: ops[op], work: works[flags & WORK],
      critical: Boolean(flags & CRITICAL), stuck: Boolean(flags & STUCK),
      busy: count > 1 ? extra : length, iteration: count > 1 ? -1 : extra,
    };
  });
}

// The critical bars in order, each cut to the part after the one before. A bar that waits is critical only once it has.
function chainCritical(tracks) {
  let reached = 0;
  return tracks.flatMap((track) => track.bars.filter((bar) => bar.critical)).sort((a, b) => a.end - b.end).map((bar) => {
    const start = Math.max(bar.arrow?.arrives ?? 0, bar.start, reached);
    reached = bar.end;
    return {...bar, start, busy: Math.min(bar.busy, bar.end - start), arrow: null, whole: bar};
  }).filter((bar) => bar.end > bar.start);
}

function readTimeline(data) {
  const {texts} = data;
  const ops = rowsOf(data.ops, 4).map(([name, kind, at, line]) => ({name: texts[name], kind: texts[kind], at: texts[at], line}));
  const tracks = data.tracks.map(({gpu, host, name, row}) => ({gpu, host, row, name: texts[name]}));
  tracks.forEach((track, index) => {
    track.bars = readBars(track, data.tracks[index].bars, ops, data.works);
    for (const [place, from, op, offset, flight] of rowsOf(data.tracks[index].arrows, 5)) {
      const bar = track.bars[place];
      bar.arrow = {from: tracks[from], op: ops[op], arrives: bar.start + offset, leaves: bar.start + offset - flight};
    }
  });
  const barAt = (place) => place && tracks[place[0]].bars[place[1]];
  return {
    tracks, path: chainCritical(tracks), end: Math.max(data.end, 1), notes: data.notes,
    pairs: data.pairs.map(({first, second}) => [barAt(first), barAt(second)].filter(Boolean)),
    loads: data.loads.map(({kind, steps}) => ({
      kind,
      steps: rowsOf(steps, 2).map(([start, share], index, all) => ({start, end: (all[index + 1] ?? [start])[0], share: share / 1000})),
    })),
  };
}

// The index of the first of `items`, which do not overlap, that ends at `time` or later.
function firstEndingFrom(items, time) {
  let low = 0;
  for (let high = items.length; low < high;) {
    const middle = (low + high) >> 1;
    if (items[middle].end < time) low = middle + 1;
    else high = middle;
  }
  return low;
}

const trackTitle = (track) => `${track.host ? 'thread' : 'stream'} ${track.name} of ${track.host ? 'rank' : 'GPU'} ${track.gpu}`;
const showNanos = (ns, digits) => showTime(ns / 1000, digits);

// A profile does not say what the host did between two calls, so a call's bar holds that time too.
const barTitle = ({work, op}) => (work === 'call' ? `host time before ${op.name} is queued` : op.name);

function describeBar(bar) {
  const {op, arrow} = bar;
  if (bar.count > 1) {
    return [`${showCount(bar.count)} ops, merged`, `the longest is ${op.name}`, trackTitle(bar.track),
      `busy for ${showNanos(bar.busy)} of ${showNanos(bar.end - bar.start)}, from ${showNanos(bar.start, 5)}`,
      bar.critical && 'some are on the critical path'];
  }
  const waited = arrow && arrow.arrives > bar.start;
  return [
    barTitle(bar),
    `${op.kind}, line ${op.line}${bar.iteration >= 0 ? `, iteration ${showCount(bar.iteration)}` : ''}${op.at ? `, ${op.at}` : ''}`,
    trackTitle(bar.track),
    bar.stuck ? `never ends, from ${showNanos(bar.start, 5)}` : `${showNanos(bar.end - bar.start)}, from ${showNanos(bar.start, 5)}`,
    arrow && `${waited ? `waits ${showNanos(arrow.arrives - bar.start)} for` : 'starts after'} ${arrow.op.name}, on ${trackTitle(arrow.from)}`,
    bar.critical && 'on the critical path',
  ];
}
