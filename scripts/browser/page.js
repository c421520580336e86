// Opens one of Kymo's pages in headless Chromium, and fails if it errs or asks for anything elsewhere.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

const QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync"];

/** With KYMO_SCREENSHOTS set to a folder, `shoot` leaves pictures there. */
export async function withPage(address, use) {
  const executablePath = process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"]).toString().trim();
  const browser = await chromium.launch({ executablePath, args: QUIET });
  try {
    const [page, faults] = [await browser.newPage({ viewport: { width: 1400, height: 860 } }), []];
    page.on("pageerror", (error) => faults.push(String(error.stack)));
    page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
    page.on("dialog", (dialog) => faults.push(`a dialog: ${dialog.message()}`));
    page.on("request", (request) => request.url().startsWith(address) || faults.push(`a request for ${request.url()}`));
    await page.goto(address);
    const folder = process.env.KYMO_SCREENSHOTS;
    const shoot = (name, fullPage) => folder && page.screenshot({ path: `${folder}/${name}.png`, fullPage });
    await use(page, shoot).finally(() => assert.deepEqual(faults, []));
  } finally {
    await browser.close();
  }
}

/** What a canvas shows, to compare with what it shows later. */
export const pixels = (locator) => locator.evaluate((canvas) => canvas.toDataURL());

/** Waits until a timeline has its picture, and returns the times that it shows. */
export async function settled(page) {
  const timeline = page.locator('.timeline[aria-busy="false"]').first();
  await page.evaluate(() => new Promise(requestAnimationFrame));
  return timeline.evaluate(({ dataset }) => [Number(dataset.from), Number(dataset.to)]);
}
