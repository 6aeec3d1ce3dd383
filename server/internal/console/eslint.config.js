import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import globals from "globals";

export default defineConfig(
  { ignores: ["page/lib"] },
  js.configs.recommended,
  // Output holds escape codes, which the page takes out.
  { languageOptions: { globals: globals.browser }, rules: { "no-control-regex": "off" } },
);
