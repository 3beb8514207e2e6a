// Spends its time in a Java method, which the JVM compiles while it runs.
public class Hot {
    static long crunch(int rounds) {
        long x = 1;
        for (int i = 0; i < rounds; i++) x = (x * 31 + i) % 1000003;
        return x;
    }

    public static void main(String[] arguments) {
        long sum = 0;
        for (int i = 0; i < 2000; i++) sum += crunch(100000);
        System.out.println(sum);
    }
}
