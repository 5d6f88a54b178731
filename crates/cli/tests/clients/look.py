"""Opens a run's page in Chromium, light and dark, and prints what is on it. With a second argument, saves pictures."""

import json
import pathlib
import shutil
import sys

from playwright.sync_api import sync_playwright

LOOK = """() => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((part) => ((part / 255 + .055) / 1.055) ** 2.4)
    .reduce((sum, part, at) => sum + part * [.2126, .7152, .0722][at], .05);
  const contrast = (a, b) => Math.max(light(a) / light(b), light(b) / light(a));
  const card = getComputedStyle(all('.card')[0]).backgroundColor, faults = [];
  const boxes = all('.node').map((node) => node.querySelector('rect').getBoundingClientRect());
  all('.node').forEach((node, at) => {
    const [box, label] = [boxes[at], node.querySelector('text')], text = label.getBoundingClientRect();
    if (text.left < box.left || text.right > box.right) faults.push(`${label.textContent} spills`);
    if (text.height < 9) faults.push(`${label.textContent} is tiny`);
    if (contrast(getComputedStyle(label).fill, getComputedStyle(node.querySelector('rect')).fill) < 4.5) faults.push('faint label');
    if (boxes.slice(at + 1).some((b) => b.left < box.right && box.left < b.right && b.top < box.bottom && box.top < b.bottom))
      faults.push(`${label.textContent} overlaps`);
  });
  if (all('.card p, .card pre, .card .soft').some((text) => contrast(getComputedStyle(text).color, card) < 4.5)) faults.push('faint text');
  if (document.documentElement.scrollWidth > innerWidth) faults.push('too wide');
  if (all('script, img').length) faults.push('markup came through');
  return {nodes: boxes.length, lit: all('.node.lit .number').length, visits: all('.visit').length,
    request: all('#request')[0].textContent, dark: light(card) < .3, faults};
}"""

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
    looks = {}
    for scheme in ["light", "dark"]:
        page = browser.new_page(color_scheme=scheme, viewport={"width": 1280, "height": 860})
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(pathlib.Path(sys.argv[1]).resolve().as_uri())
        looks[scheme] = page.evaluate(LOOK)
        looks[scheme]["faults"] += fetched[1:]
        if len(sys.argv) > 2:
            page.screenshot(path=f"{sys.argv[2]}-{scheme}.png")
    print(json.dumps(looks))
