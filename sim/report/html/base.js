// What every part of the page uses. The scripts are joined by name, so none may run another's code while it loads.
// Text only ever becomes text nodes: nothing here parses HTML.
'use strict';

function fill(node, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith('on')) node.addEventListener(key.slice(2), value);
    else if (key === 'tip') attachTip(node, value);
    else if (value !== undefined && value !== false) node.setAttribute(key, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
const picture = (width, height, label, ...children) =>
  svg('svg', {viewBox: `0 0 ${width} ${height}`, role: 'img', 'aria-label': label}, children);

const colour = (name) => `var(--${name})`;
const clamp = (value, least, most) => Math.max(least, Math.min(most, value));
const shorten = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
const total = (numbers) => numbers.reduce((sum, number) => sum + number, 0);

// Quantities

const showCount = (count) => count.toLocaleString('en-US');
const counted = (count, noun) => `${showCount(count)} ${noun}${count === 1 ? '' : 's'}`;
const showShare = (share) => `${Number((100 * share).toPrecision(Math.abs(share) < 0.01 ? 2 : 3))}%`;

function showScaled(value, step, units, digits = 3) {
  let unit = 0;
  for (; Math.abs(value) >= step - 0.5 && unit + 1 < units.length; unit++) value /= step;
  return value ? `${Number(value.toPrecision(Math.abs(value) >= 1000 ? 4 : digits))}${units[unit]}` : '0';
}

const showTime = (us, digits) => showScaled(us * 1000, 1000, [' ns', ' µs', ' ms', ' s'], digits);
const showBytes = (bytes) => showScaled(bytes, 1024, [' B', ' KiB', ' MiB', ' GiB', ' TiB', ' PiB']);
const showLarge = (number) => showScaled(number, 1000, ['', 'k', 'M', 'G', 'T']);
const LINK_TITLES = {nvlink: 'NVLink', pcie: 'PCIe', net: 'network', socket: 'CPU to CPU', bridge: 'through a CPU', spine: 'spine'};

// 1, 2 or 5 times a power of ten, and at least `rough`.
function niceStep(rough) {
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * [1, 2, 5, 10].find((factor) => power * factor >= rough * 0.999);
}

// The tooltip

function showTip(event, lines) {
  const tip = document.getElementById('tip');
  tip.hidden = !lines;
  if (!lines) return;
  tip.replaceChildren(...lines.filter(Boolean).map((line) => html('div', {}, line)));
  const below = event.clientY + 18;
  tip.style.left = `${clamp(event.clientX + 14, 0, innerWidth - tip.offsetWidth - 20)}px`;
  tip.style.top = `${below + tip.offsetHeight < innerHeight ? below : event.clientY - tip.offsetHeight - 10}px`;
}

function attachTip(node, lines) {
  node.addEventListener('pointermove', (event) => showTip(event, lines));
  node.addEventListener('pointerleave', (event) => showTip(event, null));
}

// Pieces

const card = (title, controls, ...children) =>
  html('section', {class: 'card'}, html('div', {class: 'row'}, html('h2', {}, title), controls), children);
const columns = (...cards) => cards.some(Boolean) && html('div', {class: 'columns'}, cards);
const note = (text) => html('p', {class: 'note'}, text);
const badge = (text, tone) => html('span', {class: `badge ${tone}`}, text);
const button = (text, onclick, title) => html('button', {type: 'button', onclick, title}, text);
const tile = (title, value, remark, tone) =>
  html('div', {class: 'tile'}, html('span', {}, title), html('b', {class: tone}, value), remark && html('span', {}, remark));
const tiles = (...children) => html('div', {class: 'tiles'}, children);
const meter = (share, paint) =>
  html('span', {}, showShare(share), html('span', {class: 'meter'}, html('i', {style: `width:${100 * share}%;background:${paint}`})));

// Each entry is a text, a CSS colour and, for a line, true.
const legend = (entries) =>
  html('div', {class: 'legend'}, entries.filter(Boolean).map(([text, paint, thin]) =>
    html('span', {}, html('i', {class: thin && 'thin', style: `background:${paint}`}), text)));

function table(header, rows, classOf = () => undefined) {
  const body = rows.map((cells, index) => html('tr', {class: classOf(index)}, cells.map((cell) => html('td', {}, cell))));
  return html('div', {class: 'scroll'},
    html('table', {}, html('thead', {}, html('tr', {}, header.map((title) => html('th', {}, title)))), html('tbody', {}, body)));
}

// `choices` are pairs of a number and a text.
function chooser(title, choices, chosen, onChoice) {
  const options = choices.map(([value, text]) => html('option', {value, selected: value === chosen}, shorten(text, 60)));
  return html('label', {}, title, html('select', {onchange: (event) => onChoice(Number(event.target.value))}, options));
}

function toggle(title, checked, onChange) {
  return html('label', {}, html('input', {type: 'checkbox', checked, onchange: (event) => onChange(event.target.checked)}), title);
}
