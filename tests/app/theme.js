export const background = "rgb(255, 255, 255)";
