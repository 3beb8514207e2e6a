// Runs for ever in two methods, which the JVM first interprets and then compiles. Each keeps its own caller.
public class Phases {
    static volatile long sink;

    static long hash(long x) {
        for (int i = 0; i < 2000; i++) x = x * 6364136223846793005L + (x >>> 17);
        return x;
    }

    static int concatenate() {
        String text = "";
        for (int i = 0; i < 200; i++) text += i;
        return text.length();
    }

    static void hashing() {
        for (int i = 0; i < 2000; i++) sink += hash(sink);
    }

    static void concatenating() {
        for (int i = 0; i < 500; i++) sink += concatenate();
    }

    public static void main(String[] arguments) throws Exception {
        new java.io.File("started").createNewFile();
        while (true) {
            hashing();
            concatenating();
        }
    }
}
