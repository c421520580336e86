// viewer.js ADDRESS NAME SOUGHT [PARTNER]: clicks through the viewer. SOUGHT is the name of an event,
// and PARTNER that of one at the end of its arrow. NAME is for screenshots.
import assert from "node:assert/strict";
import { pixels, settled, withPage } from "./page.js";

const [address, name, sought, partner] = process.argv.slice(2);

await withPage(address, async (page, shoot) => {
  const [canvas, title] = [page.locator(".timeline canvas"), page.locator("aside h2")];
  const length = ([from, to]) => to - from;
  const after = async (key) => {
    await page.keyboard.press(key);
    return settled(page);
  };
  const drag = async (from, to, y) => {
    await page.mouse.move(from, y);
    await page.mouse.down();
    await page.mouse.move(to, y, { steps: 3 });
    await page.mouse.up();
    return settled(page);
  };
  const whole = await settled(page);
  await page.locator("aside .flames, aside :text('no samples')").waitFor();
  await shoot(`${name}-viewer`);

  await page.mouse.move(800, 200);
  const closer = await after("w");
  assert.ok(length(closer) < length(whole));
  assert.ok((await after("d"))[0] > closer[0] && (await after("a"))[0] <= closer[0] + 1);
  assert.ok((await drag(800, 700, 200))[0] > closer[0]);
  await page.keyboard.down("Control");
  await page.mouse.wheel(0, -200);
  await page.keyboard.up("Control");
  await page.waitForFunction((most) => document.querySelector(".timeline").dataset.to - document.querySelector(".timeline").dataset.from < most, length(closer) * 0.9);
  assert.ok(length(await after("s")) > length(closer) / 2);
  assert.deepEqual(await after("f"), whole);

  const wholeTitle = await title.innerText();
  await page.keyboard.down("Shift");
  await drag(700, 1200, 200);
  await page.keyboard.up("Shift");
  await page.locator("aside .flames, aside :text('no samples')").waitFor();
  assert.notEqual(await title.innerText(), wholeTitle);

  await page.keyboard.press("/");
  await page.keyboard.type(sought);
  const start = page.locator("aside dd").nth(1);
  await page.keyboard.press("Enter");
  // A sample's frame may have that name too, and it has no arrows.
  let hops = 0;
  do {
    assert.ok(hops++ < 50, "only samples are found");
    const last = await start.innerText();
    await page.keyboard.press("Enter");
    await start.filter({ hasNotText: last }).waitFor();
  } while (partner && (await page.locator("aside dd", { hasText: "one sample" }).count()));
  assert.ok((await title.innerText()).includes(sought), await page.locator("aside").innerText());
  assert.ok(length(await settled(page)) < length(whole), await page.locator("aside").innerText());
  await page.fill("input", "");
  if (partner) {
    await page.locator(".arrow", { hasText: partner }).first().waitFor();
    await shoot(`${name}-arrow`);
    const second = await start.innerText();
    await page.locator(".arrow", { hasText: partner }).first().click();
    await start.filter({ hasNotText: second }).waitFor();
    assert.ok((await title.innerText()).includes(partner));
    await page.locator(".arrow", { hasText: sought }).first().waitFor();
  }

  // Somewhere down the middle lies a slice, whose name the tip and then the panel give.
  await settled(page);
  await page.mouse.move(815, 10);
  const { y: top } = await canvas.boundingBox();
  for (let y = top + 30; !(await page.locator(".tip").isVisible()); y += 9) {
    assert.ok(y < top + 500, "no slice is under the pointer");
    await page.mouse.move(815, y);
  }
  const tip = await page.locator(".tip div").first().innerText();
  await page.mouse.down();
  await page.mouse.up();
  await title.filter({ hasText: tip }).waitFor();

  const light = await pixels(canvas);
  await page.click("#theme");
  assert.notEqual(await pixels(canvas), light);
  await shoot(`${name}-dark`);
  assert.equal(await page.locator("img, script").count(), 2);
});
