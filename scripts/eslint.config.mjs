// Paths are from the repository's root, where `scripts/lint` runs it.
import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { files: ["scripts/**"], languageOptions: { globals: globals.node } },
  { files: ["crates/kymo-view/web/**", "scripts/browser/**"], languageOptions: { globals: globals.browser } },
];
