// Range inputs that ignore scroll gestures.
//
// A native slider jumps to the point where its track is touched. Here a touch changes the value only
// in a horizontal drag, by the distance dragged. Mouse and keyboard input keep the native behaviour.

// A touch becomes a drag after moving `MIN_DRAG_PIXELS`, if |dx| is at least `MIN_DRAG_RATIO` × |dy|.
const MIN_DRAG_PIXELS = 12;
const MIN_DRAG_RATIO = 2;
// After a tap, a browser sends emulated mouse events for up to this long.
const EMULATED_MOUSE_MILLISECONDS = 500;

/** Call `onChange` when the user moves `slider`. `getState` and `setState` undo a cancelled drag. */
function addSliderListeners(slider, { onChange, getState, setState }) {
  let touch = null;
  let suppressUntil = 0;

  function cancelDrag() {
    if (touch.isDragging) setState(touch.initialState);
    slider.value = touch.value = touch.initialValue;
    Object.assign(touch, { isDragging: false, isScrolling: true });
  }

  slider.addEventListener("pointerdown", ({ pointerType, pointerId, clientX, clientY }) => {
    if (pointerType === "mouse") {
      [touch, suppressUntil] = [null, 0];
      return;
    }
    const value = Number(slider.value);
    touch = { pointerId, clientX, clientY, value, initialValue: value, initialState: getState() };
    suppressUntil = Infinity;
  });
  slider.addEventListener("pointermove", ({ pointerId, clientX, clientY }) => {
    if (pointerId !== touch?.pointerId || touch.isScrolling) return;
    const [dx, dy] = [clientX - touch.clientX, Math.abs(clientY - touch.clientY)];
    if (!touch.isDragging) {
      if (Math.hypot(dx, dy) < MIN_DRAG_PIXELS) return;
      if (Math.abs(dx) < MIN_DRAG_RATIO * dy) return cancelDrag();
      touch.isDragging = true;
    }
    // A swipe that starts horizontally and then turns vertical is a scroll.
    if (dy > Math.max(Math.abs(dx), 4 * MIN_DRAG_PIXELS)) return cancelDrag();
    slider.value = touch.initialValue + (dx / slider.clientWidth) * (slider.max - slider.min);
    touch.value = Number(slider.value);
    onChange();
  });
  // A browser cancels the pointer when it starts to scroll, but continues to send touch events.
  slider.addEventListener("pointercancel", () => touch && cancelDrag());
  for (const type of ["pointerup", "touchend", "touchcancel"]) {
    slider.addEventListener(type, () => {
      if (touch) suppressUntil = performance.now() + EMULATED_MOUSE_MILLISECONDS;
    });
  }
  slider.addEventListener("input", (event) => {
    if (event.isTrusted && performance.now() < suppressUntil) slider.value = touch.value;
    else onChange();
  });
}

// Some browsers change the value of a focused slider or select element on a wheel event.
addEventListener(
  "wheel",
  ({ target }) => target.matches?.('input[type="range"], select') && target.blur(),
  { passive: true },
);
