#if NET
namespace Tests;

/// <summary>The first example, with each language's client against the other's service.</summary>
public sealed class ExampleTests : Fixture
{
    public interface IBoxedLockService
    {
        void SendToOutputWindow(object msg, DateTime sendDate);
    }

    public void The_csharp_client_calls_the_rust_service() => CallThroughAnOutage(CSharp("LockClient"), [Rust("lock-service")]);

    public void The_rust_client_calls_the_csharp_service() => CallThroughAnOutage([Rust("lock-client")], CSharp("LockService"));

    public void The_rust_service_reads_each_kind_of_time_and_ignores_an_arguments_xml()
    {
        var shop = Shop();
        shop.Run("peer", "alias", "panniebieski", "shop");
        shop.Create("mojakolejka");
        var client = new ChannelFactory<IBoxedLockService>(new Endpoint("mojakolejka")).CreateChannel();
        var noon = new DateTime(2030, 1, 31, 12, 0, 0, DateTimeKind.Utc);
        DateTime[] times = [noon, noon.ToLocalTime(), new(noon.Ticks)];
        Array.ForEach(times, time => client.SendToOutputWindow("boxed", time));

        var screen = Start(shop.Data, Rust("lock-service")).StandardOutput;
        Equal(times.Select(_ => "boxed\tsent 2030-01-31T12:00:00.000Z"), times.Select(_ => screen.ReadLine()));
    }

    private static string[] CSharp(string program) => ["dotnet", Path.GetFullPath($"target/dotnet/bin/{program}/release/{program}.dll")];

    private void CallThroughAnOutage(string[] client, string[] service)
    {
        var (shop, server) = Pair("panniebieski");
        server.Kill();
        string[] lines = ["zażółć gęślą jaźń", "second", "third"];
        Run(shop.Data, string.Join("\n", lines), client);

        var screen = Start(server.Start().Data, service).StandardOutput;
        Equal(lines, lines.Select(_ => screen.ReadLine()?.Split('\t')[0]));
        Equal(lines, File.ReadLines($"{Folder}/log.txt").Select(line => line.Split('\t')[0]));
    }
}
#endif
