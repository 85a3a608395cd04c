// One image on a Leaflet map, in the image's own pixels. A reduced picture of the whole lies under
// a sharp one of what is in sight, so an image of any size costs about one screenful.
import { fetchPicture } from "./pictures.js";

const { L } = window;
const PIXELS = L.extend({}, L.CRS.Simple, { transformation: new L.Transformation(1, 0, 1, 0) });
const MOST_ZOOM = 6; // 64 screen pixels for one of the image
const THINNEST = 140; // screen pixels; a strip that would be thinner opens zoomed in
const SETTLE = 120; // ms of rest before the sharp picture is asked for

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const boundsOf = ([x0, y0, x1, y1]) => L.latLngBounds([y0, x0], [y1, x1]);
const middleOf = ([x0, y0, x1, y1]) => [(x0 + x1) / 2, (y0 + y1) / 2];

export class Stage {
  layers = {};

  constructor(element, onMove) {
    this.map = L.map(element, {
      crs: PIXELS, center: [0, 0], zoom: 0, minZoom: -12, maxZoom: MOST_ZOOM, zoomSnap: 0, wheelDebounceTime: 10,
      wheelPxPerZoomLevel: 90, zoomAnimation: false, fadeAnimation: false, inertia: false, bounceAtZoomLimits: false,
      zoomControl: false, attributionControl: false, doubleClickZoom: false, boxZoom: false, keyboard: false, trackResize: false,
    });
    this.map.on("move zoom", () => {
      element.classList.toggle("magnified", this.scale >= 3);
      onMove();
    });
    this.map.on("moveend", () => this.sharpenSoon());
    this.sizes = new ResizeObserver(() => this.resize());
    this.sizes.observe(element);
  }

  destroy() {
    this.clear();
    this.sizes.disconnect();
    this.map.remove();
  }

  /** Whether the pointer is on it, so that a move is the user's. */
  get isHandled() {
    return this.map.getContainer().matches(":hover, :active");
  }

  get scale() {
    return 2 ** this.map.getZoom();
  }

  get whole() {
    return [0, 0, this.info.width, this.info.height];
  }

  /** The part of the image that is in sight, in whole pixels. */
  get visible() {
    const { x, y } = this.map.getSize();
    const [[x0, y0], [x1, y1]] = [this.toImage([0, 0]), this.toImage([x, y])];
    return [Math.floor(x0), Math.floor(y0), Math.ceil(x1), Math.ceil(y1)];
  }

  toScreen([x, y]) {
    const point = this.map.latLngToContainerPoint([y, x]);
    return [point.x, point.y];
  }

  /** The nearest place inside the image. */
  toImage(point) {
    const { lng, lat } = this.map.containerPointToLatLng(point);
    return [clamp(lng, 0, this.info.width), clamp(lat, 0, this.info.height)];
  }

  under(event) {
    return this.toImage(this.map.mouseEventToContainerPoint(event));
  }

  put(name, url, box, zIndex) {
    this.layers[name]?.remove();
    this.layers[name] = url && L.imageOverlay(url, boundsOf(box), { className: name, zIndex }).addTo(this.map);
  }

  clear() {
    for (const name of ["preview", "heat"]) this.put(name, null);
    this.dropDetail();
    this.info = null;
  }

  show(src, { url, image, info }) {
    Object.assign(this, { src, url, info, previewScale: image.naturalWidth / info.width });
    this.dropDetail();
    this.put("preview", url, this.whole, 1);
    this.limitZoom();
    this.sharpenSoon();
  }

  setHeat(heat) {
    this.put("heat", this.info && heat?.url, this.info && (heat?.box ?? this.whole), 3);
  }

  resize() {
    const wasAtHome = this.home === this.pose;
    this.map.invalidateSize({ animate: false });
    if (!this.info) return;
    this.limitZoom();
    if (wasAtHome) this.open(this.focus);
  }

  get pose() {
    return `${this.map.getZoom()} ${this.map.getCenter()}`;
  }

  scaleToFit([x0, y0, x1, y1]) {
    const { x, y } = this.map.getSize();
    return Math.max(Math.min(x / (x1 - x0), y / (y1 - y0)), 2 ** -12);
  }

  limitZoom() {
    this.map.options.minZoom = Math.min(Math.log2(this.scaleToFit(this.whole)), 0);
  }

  look([x, y], scale = this.scale) {
    this.map.setView([y, x], Math.log2(scale), { reset: true });
  }

  /** Like `look`, but shows no more of the void round the image than it has to. */
  lookInside(point, scale = this.scale) {
    const { x, y } = this.map.getSize();
    const halves = [x / scale / 2, y / scale / 2];
    const inside = (side, axis) => (side < 2 * halves[axis] ? side / 2 : clamp(point[axis], halves[axis], side - halves[axis]));
    this.look(this.whole.slice(2).map(inside), scale);
  }

  fit() {
    this.look(middleOf(this.whole), this.scaleToFit(this.whole));
  }

  /** The first view: the whole image, or of a long strip the stretch round `focus`. */
  open(focus) {
    const [fit, across] = [this.scaleToFit(this.whole), Math.min(this.info.width, this.info.height)];
    const isStrip = Math.max(this.info.width, this.info.height) > 4 * across && across * fit < THINNEST;
    const readable = Math.min(this.scaleToFit([0, 0, across, across]) * 0.6, Math.max(2, THINNEST / across));
    if (isStrip && readable > fit) this.lookInside(focus ? middleOf(focus) : [0, 0], readable);
    else this.fit();
    Object.assign(this, { focus, home: this.pose });
  }

  closeUp(box) {
    this.lookInside(middleOf(box), Math.max(Math.min(this.scaleToFit(box) / 2.5, 12), this.scaleToFit(this.whole)));
  }

  zoomBy(steps) {
    this.map.setZoom(this.map.getZoom() + steps, { animate: false });
  }

  follow(other) {
    if (!this.info || !other.info) return;
    const [{ lng, lat }, ratio] = [other.map.getCenter(), this.info.width / other.info.width];
    this.map.options.minZoom = -12;
    this.look([lng * ratio, (lat * this.info.height) / other.info.height], other.scale / ratio);
    this.limitZoom();
    this.home = null;
  }

  dropDetail() {
    clearTimeout(this.timer);
    this.sharpening?.abort();
    URL.revokeObjectURL(this.detail);
    this.put("detail", null);
  }

  sharpenSoon() {
    clearTimeout(this.timer);
    this.sharpening?.abort();
    this.timer = setTimeout(() => this.sharpen(), SETTLE);
  }

  async sharpen() {
    const wanted = Math.min(this.scale * devicePixelRatio, 1);
    if (!this.info || wanted <= this.previewScale) return;
    const box = this.visible;
    const [width, height] = [box[2] - box[0], box[3] - box[1]];
    if (!width || !height) return;
    const size = clamp(Math.ceil(wanted * Math.max(Math.sqrt(width * height), Math.max(width, height) / 8)), 600, 3000);
    const { signal } = (this.sharpening = new AbortController());
    // If it fails, the preview is still there, and the next move asks again.
    const picture = await fetchPicture(this.src, { size, box, low: this.info.low, high: this.info.high }, signal).catch(() => null);
    if (!picture) return;
    if (signal.aborted) return URL.revokeObjectURL(picture.url);
    URL.revokeObjectURL(this.detail);
    this.put("detail", (this.detail = picture.url), box, 2);
  }
}
