export default {
  server: {
    port: Number(process.env.WEB_PORT),
    strictPort: true,
    proxy: { "/api": `http://127.0.0.1:${process.env.API_PORT}` },
  },
};
