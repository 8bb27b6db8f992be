// A comparison's page: the simulation against a result of `skew hw`. Only figures from a GPU are called measured.

const showError = (percent) => `${percent > 0 ? '+' : ''}${Number(percent.toFixed(1))}%`;

// Both axes are logarithmic over the same decades, so a right prediction lies on the diagonal.
function scatterChart(ops, word) {
  const logs = ops.flatMap((op) => [op.simulated_us, op.hardware_us]).map(Math.log10);
  const least = Math.floor(Math.min(...logs) - 0.01);
  const decades = Math.ceil(Math.max(...logs) + 0.01) - least;
  const x = (us) => CHART.left + (Math.log10(us) - least) / decades * (chartRight - CHART.left);
  const y = (us) => chartBottom - (Math.log10(us) - least) / decades * (chartBottom - CHART.top);
  const marks = Array.from({length: decades + 1}, (_, decade) => 10 ** (least + decade));
  const dots = ops.map((op) => svg('circle', {
    class: 'dot', cx: x(op.hardware_us), cy: y(op.simulated_us), r: 4, 'fill-opacity': 0.75,
    fill: op.unjudged ? 'transparent' : colour('compute'), stroke: colour(op.unjudged ? 'soft' : 'compute'),
    tip: [op.name, `line ${op.line}, rank ${op.rank}`, `${showTime(op.simulated_us)} simulated, ${showTime(op.hardware_us)} ${word}`,
      op.unjudged ? `not judged, since ${op.unjudged}` : `an error of ${showError(op.error_pct)}`],
  }));
  return picture(CHART.width, CHART.height, `Simulated against ${word} times`,
    marks.map((us) => [
      svg('path', {d: `M${CHART.left} ${y(us)}H${chartRight}M${x(us)} ${CHART.top}V${chartBottom}`, class: 'grid'}),
      svg('text', {x: CHART.left - 6, y: y(us) + 4, 'text-anchor': 'end'}, showTime(us))]),
    svg('path', {d: `M${CHART.left} ${chartBottom}L${chartRight} ${CHART.top}`, class: 'diagonal', stroke: colour('soft'), 'stroke-dasharray': '4 3'}),
    svg('text', {x: CHART.left + 6, y: CHART.top + 14}, '↑ simulated'), dots,
    horizontalLabels(marks.map((us) => ({x: x(us), text: showTime(us)})), word));
}

function comparedCards({result: {ops: compared}, counts}, word) {
  const drawn = compared.filter((op) => op.simulated_us > 0 && op.hardware_us > 0);
  const rows = compared.slice(0, 200).map((op) => [op.name, op.line, op.rank, showCount(op.count),
    op.simulated_us >= 0 ? showTime(op.simulated_us) : '', showTime(op.hardware_us),
    op.unjudged ? html('span', {class: 'soft', tip: ['not judged', op.unjudged]}, 'not judged') : showError(op.error_pct)]);
  const worst = card('Ops, the most out first', [], table(['op', 'line', 'rank', 'count', 'simulated', word, 'error'], rows),
    counts.ops > rows.length && note(`The table has ${rows.length} and the chart ${showCount(drawn.length)} of ${showCount(counts.ops)}; --json has them all.`));
  worst.id = 'compared';
  return rows.length > 0 && columns(
    drawn.length > 0 && card(`Simulated against ${word}`, [], scatterChart(drawn, word),
      note(`A dot is one line's ops on one rank. Above the diagonal the simulation is too slow.${drawn.some((op) => op.unjudged) ? ' A hollow one is not judged.' : ''}`)),
    worst);
}

function outcomesCard({result: {hardware, simulated, disagreements}, caveats}) {
  const said = [hardware.error, ...[...hardware.stuck, ...hardware.incidents].map(({message}) => message)].filter(Boolean);
  return card('Outcomes', [],
    html('p', {}, html('b', {}, 'Simulation: '), simulated.wrong ? 'wrong' : 'right'),
    html('p', {}, html('b', {}, 'Hardware: '), `${hardware.outcome}; ${hardware.wrong_runs} of ${counted(hardware.runs, 'timed run')} went wrong`),
    said.slice(0, 12).map((text) => html('p', {class: 'soft'}, text)),
    disagreements.slice(0, 12).map((text) => html('p', {}, html('b', {class: 'bad'}, 'Not predicted: '), text)),
    Math.max(said.length, disagreements.length) > 12 && note('And more; --json has them all.'), caveats.map((text) => note(`Note: ${text}.`)));
}

function comparePage(data) {
  const {result} = data;
  const {hardware} = result;
  const real = hardware.source === 'gpu';
  const word = real ? 'measured' : 'synthetic';
  const timeline = timelineOf(data, 'Timeline of the simulation');
  return {
    subtitle: `${result.system} against ${counted(hardware.gpus, 'rank')} on ${hardware.devices.length} × ${hardware.devices[0]}`,
    badges: [badge(result.agrees ? 'agree' : 'disagree', result.agrees ? 'good' : 'bad'), !real && badge('synthetic', 'doubt')],
    footer: hardware.software,
    parts: [
      !real && html('section', {class: 'card doubt'}, 'This result is synthetic: it is from no GPU, and is no measurement.'),
      tiles(tile('Simulated time', showTime(result.simulated.time_us)),
        hardware.runs > 0 && tile(real ? 'Measured time' : 'Synthetic time', showTime(hardware.time_us), `the median of ${counted(hardware.runs, 'run')}`),
        tile('Error', result.unjudged ? 'not judged' : showError(result.error_pct), result.unjudged),
        result.op_error_pct >= 0 && tile("Ops' mean error", showShare(result.op_error_pct / 100)), verdictTile(data)),
      comparedCards(data, word), outcomesCard(data), timeline?.node, findingsCard(data, timeline), resultCautions(data)],
  };
}
