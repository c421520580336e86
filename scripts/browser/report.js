// report.js FILE NAME TEXT...: clicks through an HTML report, which must show each text. NAME is for screenshots.
import assert from "node:assert/strict";
import { pathToFileURL } from "node:url";
import { pixels, settled, withPage } from "./page.js";

const [file, name, ...texts] = process.argv.slice(2);

await withPage(pathToFileURL(file).href, async (page, shoot) => {
  const whole = await settled(page);
  await shoot(`${name}-report`, true);
  const described = await page.locator("canvas").evaluateAll((all) => all.map((it) => it.getAttribute("aria-label")));
  const shown = [await page.locator("main").innerText(), ...described].join("\n");
  texts.forEach((text) => assert.ok(shown.includes(text), `${text} is not in:\n${shown}`));
  assert.equal(await page.locator("img, script").count(), 2);

  const timeline = page.locator("#timeline canvas");
  const light = await pixels(timeline);
  await page.click("#theme");
  assert.notEqual(await pixels(timeline), light);
  await timeline.click({ position: { x: 700, y: 10 } });
  await page.keyboard.press("w");
  const [from, to] = await settled(page);
  assert.ok(from > whole[0] && to < whole[1]);

  for (const tab of await page.locator(".tabs button").all()) {
    await tab.click();
    await page.locator(".flame canvas").click({ position: { x: 2, y: 27 } });
    assert.doesNotMatch(await page.locator(".tabs span").innerText(), /^all:|NaN/);
  }
  for (const table of await page.locator(".table").all()) {
    if (await table.locator("> button").isVisible()) await table.locator("> button").click();
    const names = () => table.locator("td:first-child").allTextContents();
    await table.locator("th").first().click();
    const rising = await names();
    assert.deepEqual(rising, rising.toSorted((a, b) => a.localeCompare(b)));
    await table.locator("th").first().click();
    assert.deepEqual(await names(), rising.toReversed());
  }
  assert.doesNotMatch(await page.locator("main").innerText(), /NaN|undefined|\[object/);
});
