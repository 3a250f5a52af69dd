// A proxy in the form that Visual Studio's "Add Service Reference" gives it.
using System.ServiceModel;
using System.ServiceModel.Channels;

namespace ServiceReference1;

[ServiceContract(ConfigurationName = "ServiceReference1.ILockService")]
public interface ILockService
{
    [OperationContract(IsOneWay = true, Action = "http://tempuri.org/ILockService/SendLockMessage")]
    void SendLockMessage(string msg, DateTime sendDate);

    [OperationContract(IsOneWay = true, Action = "http://tempuri.org/ILockService/SendLockMessage")]
    Task SendLockMessageAsync(string msg, DateTime sendDate);

    [OperationContract(IsOneWay = true, Action = "http://tempuri.org/ILockService/SendToOutputWindow")]
    void SendToOutputWindow(string msg, DateTime sendDate);

    [OperationContract(IsOneWay = true, Action = "http://tempuri.org/ILockService/SendToOutputWindow")]
    Task SendToOutputWindowAsync(string msg, DateTime sendDate);
}

public interface ILockServiceChannel : ILockService, IClientChannel;

public partial class LockServiceClient : ClientBase<ILockService>, ILockService
{
    public LockServiceClient()
    {
    }

    public LockServiceClient(string endpointConfigurationName)
        : base(endpointConfigurationName)
    {
    }

    public LockServiceClient(Binding binding, EndpointAddress remoteAddress)
        : base(binding, remoteAddress)
    {
    }

    public void SendLockMessage(string msg, DateTime sendDate) => Channel.SendLockMessage(msg, sendDate);

    public Task SendLockMessageAsync(string msg, DateTime sendDate) => Channel.SendLockMessageAsync(msg, sendDate);

    public void SendToOutputWindow(string msg, DateTime sendDate) => Channel.SendToOutputWindow(msg, sendDate);

    public Task SendToOutputWindowAsync(string msg, DateTime sendDate) => Channel.SendToOutputWindowAsync(msg, sendDate);
}
